package wire

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"slices"
	"strings"
	"testing"

	"mstore/internal/lib/fault"
)

type note struct {
	Text string `cbor:"1,keyasint"`
}

func run(t testing.TB, text string) []byte {
	var out bytes.Buffer
	w := NewWriter(&out)
	if err := errors.Join(Send(w, note{text}), w.Data([]byte("he"), []byte("llo")), w.End()); err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

func TestRoundTrip(t *testing.T) {
	// Short, compressed, and too compressible for the limit on inflation.
	for _, text := range []string{"", strings.Repeat("a line of text\n", 50), strings.Repeat("\x00", 1<<20)} {
		r := NewReader(bytes.NewReader(run(t, text)))
		if got, err := Receive[note](r); err != nil || got.Text != text {
			t.Fatalf("%d bytes arrive as %d (%v)", len(text), len(got.Text), err)
		}
		if data, err := r.Data(); err != nil || string(data) != "hello" {
			t.Fatalf("the data is %q (%v)", data, err)
		}
		if _, err := r.Data(); !errors.Is(err, io.EOF) {
			t.Fatalf("the run ends with %v", err)
		}
	}
}

func TestUnknownFieldsAreIgnored(t *testing.T) {
	body, _ := Encode(struct {
		Text  string `cbor:"1,keyasint"`
		Later []int  `cbor:"2,keyasint"`
	}{"known", []int{1}})
	if got, err := Decode[note](body); err != nil || got.Text != "known" {
		t.Fatal(got, err)
	}
}

func TestDamageIsABrokenLink(t *testing.T) {
	good := run(t, "text")
	for cut := range len(good) {
		if err := NewReader(bytes.NewReader(good[:cut])).Drain(); !errors.Is(err, ErrBroken) {
			t.Errorf("a run cut at %d gives %v", cut, err)
		}
	}
	for bit := range 8 * (2 + int(good[1])) {
		bad := slices.Clone(good)
		bad[bit/8] ^= 1 << (bit % 8)
		if _, err := Receive[note](NewReader(bytes.NewReader(bad))); err == nil {
			t.Errorf("a message with bit %d flipped is accepted", bit)
		}
	}
	if err := NewReader(bytes.NewReader(binary.AppendUvarint([]byte{frameData}, maxData+1))).Drain(); err == nil || !strings.Contains(err.Error(), "the limit is") {
		t.Errorf("an oversized frame gives %v", err)
	}
}

func TestRequestMustPayForItsLists(t *testing.T) {
	var empty, full bytes.Buffer
	for out, list := range map[*bytes.Buffer][]note{&empty: make([]note, 1<<18), &full: slices.Repeat([]note{{"as long as an ID is: 32 letters."}}, 1<<18)} {
		if w := NewWriter(out); errors.Join(Send(w, list), w.End()) != nil {
			t.Fatal("the list cannot be sent")
		}
	}
	if _, err := ReceiveRequest[[]note](NewReader(&empty)); !errors.Is(err, fault.ErrCorrupt) {
		t.Errorf("a long list of nothing gives %v", err)
	}
	if _, err := ReceiveRequest[[]note](NewReader(&full)); err != nil {
		t.Errorf("a long list of IDs gives %v", err)
	}
}

func TestErrorsKeepKindAndHint(t *testing.T) {
	for name, kind := range map[string]error{
		"usage": fault.ErrUsage, "not-found": fault.ErrNotFound, "corrupt": fault.ErrCorrupt, "too-new": fault.ErrTooNew,
		"conflict": fault.ErrConflict, "denied": fault.ErrDenied, "unreachable": fault.ErrUnreachable,
	} {
		var out bytes.Buffer
		_ = Answer(t.Context(), func(context.Context, string, *Reader, *Writer) error {
			return fault.WithHint(fault.Errorf(kind, "why"), "what next")
		}, "op", strings.NewReader(""), &out)
		if err := NewReader(&out).Drain(); kindOf(err) != name || err.Error() != "why" || fault.Hint(err) != "what next" {
			t.Errorf("%s arrives as %q of kind %q", name, err, kindOf(err))
		}
	}
}

func FuzzFrames(f *testing.F) {
	f.Add(run(f, "text"))
	f.Add(run(f, strings.Repeat("a line of text\n", 50)))
	f.Fuzz(func(t *testing.T, data []byte) {
		r := NewReader(bytes.NewReader(data))
		_, _ = Receive[note](r)
		_ = r.Drain()
		if r.body.Cap() > 4*len(data)+4096 {
			t.Fatalf("%d bytes took a buffer of %d", len(data), r.body.Cap())
		}
	})
}

// FuzzMessage gets past the checksum.
func FuzzMessage(f *testing.F) {
	body, _ := Encode(note{strings.Repeat("a line of text\n", 50)})
	f.Add(body[:len(body)-4])
	f.Fuzz(func(t *testing.T, body []byte) {
		got, err := Decode[note](binary.LittleEndian.AppendUint32(body, crc32.ChecksumIEEE(body)))
		if err == nil && len(got.Text) > maxInflation*len(body) {
			t.Fatalf("%d bytes inflate to %d", len(body), len(got.Text))
		}
	})
}
