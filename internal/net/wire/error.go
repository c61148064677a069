package wire

import (
	"errors"

	"mstore/internal/lib/budget"
	"mstore/internal/lib/fault"
)

// A RemoteError is a failure that the peer reported. It keeps its kind and hint.
type RemoteError struct {
	Kind    string `cbor:"1,keyasint,omitempty"`
	Message string `cbor:"2,keyasint"`
	Hint    string `cbor:"3,keyasint,omitempty"`
	Busy    bool   `cbor:"4,keyasint,omitempty"` // the request did nothing that making it again would repeat
}

const kindBroken = "broken"

func (e *RemoteError) Error() string { return e.Message }

// Is matches the kind that the error had on the other side.
func (e *RemoteError) Is(target error) bool {
	if e.Kind == kindBroken {
		return target == ErrBroken || target == fault.ErrUnreachable || e.Busy && target == budget.ErrBusy
	}
	return target == fault.KindNamed(e.Kind)
}

// kindOf names the kind of err, or is empty.
func kindOf(err error) string {
	if errors.Is(err, ErrBroken) || errors.Is(err, budget.ErrBusy) {
		return kindBroken
	}
	return fault.KindName(err)
}

// Fail ends the run with an error.
func (w *Writer) Fail(err error) error {
	body, err := Encode(RemoteError{kindOf(err), err.Error(), fault.Hint(err), errors.Is(err, budget.ErrBusy)})
	if err != nil {
		return err
	}
	return w.frame(frameError, nil, body)
}

func decodeError(body []byte, lease *budget.Lease) error {
	e, err := decode[RemoteError](body, 1, lease)
	if err != nil {
		return err
	}
	return fault.WithHint(&e, e.Hint)
}
