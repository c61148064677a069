package safetensors

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"
)

// maxDepth is how deep the reference reader lets arrays and objects nest.
const maxDepth = 127

// scanner reads JSON values of an expected type. Its first error sticks and
// ends every loop over more, so that callers check once.
type scanner struct {
	dec     *jsontext.Decoder
	src     *source
	scratch []byte
	err     error
}

// source remembers a failure to read, which the decoder would otherwise report
// like bad JSON.
type source struct {
	r   io.Reader
	err error
}

// errLongToken stops a streaming parse. The decoder doubles its buffer until a
// token and the white space before it fit, which would take thrice their length.
var errLongToken = errors.New("a token is too long to stream")

// maxToken is the most that a streaming parse buffers.
const maxToken = 1 << 20

// tokenLimiter fails once the decoder that reads it is holding over maxToken bytes.
type tokenLimiter struct {
	r    io.Reader
	dec  *jsontext.Decoder
	read int64
}

func (l *tokenLimiter) Read(p []byte) (int, error) {
	if l.read-l.dec.InputOffset() > maxToken {
		return 0, errLongToken
	}
	n, err := l.r.Read(p)
	l.read += int64(n)
	return n, err
}

// scanSection streams the JSON in r through parse. If a token is too long for
// that, it starts parse again on one copy of r in memory.
func scanSection(r *io.SectionReader, parse func(*scanner) error) error {
	limiter := &tokenLimiter{r: bufio.NewReaderSize(r, int(min(r.Size(), readAhead)))}
	s := newScanner(limiter)
	limiter.dec = s.dec
	if err := parse(s); !errors.Is(err, errLongToken) {
		return err
	}
	whole := make([]byte, r.Size())
	if _, err := io.ReadFull(io.NewSectionReader(r, 0, r.Size()), whole); err != nil {
		return fmt.Errorf("read JSON: %w", err)
	}
	// The decoder works inside a bytes.Buffer, without copying it.
	return parse(&scanner{src: &source{}, dec: jsontext.NewDecoder(bytes.NewBuffer(whole), jsontext.AllowDuplicateNames(true))})
}

func (s *source) Read(p []byte) (int, error) {
	n, err := s.r.Read(p)
	if err != nil && err != io.EOF {
		s.err = err
	}
	return n, err
}

func newScanner(r io.Reader) *scanner {
	src := &source{r: r}
	return &scanner{src: src, dec: jsontext.NewDecoder(src, jsontext.AllowDuplicateNames(true))}
}

func (s *scanner) fail(err error) {
	if s.err == nil {
		s.err = err
	}
}

// finish requires that only white space is left, and returns the first error.
// what names the document.
func (s *scanner) finish(what string) error {
	if s.err == nil {
		if _, err := s.dec.ReadToken(); !errors.Is(err, io.EOF) {
			s.fail(invalid("other bytes follow the JSON"))
		}
	}
	var syntax *jsontext.SyntacticError
	switch {
	case s.src.err != nil:
		return fmt.Errorf("read %s: %w", what, s.src.err)
	case s.err == nil:
		return nil
	case errors.As(s.err, &syntax):
		return invalid("the %s is not JSON: %v at byte %d", what, syntax.Err, syntax.ByteOffset)
	case errors.Is(s.err, io.EOF):
		return invalid("the %s is not JSON: it is empty", what)
	}
	return invalid("bad %s: %v", what, s.err)
}

func (s *scanner) peek() jsontext.Kind {
	if s.err != nil {
		return 0
	}
	kind := s.dec.PeekKind()
	if kind == 0 {
		_, err := s.dec.ReadToken()
		s.fail(err)
	}
	return kind
}

// is reports whether a token of the given kind is next, and fails if not.
func (s *scanner) is(kind jsontext.Kind, want string) bool {
	if s.peek() != kind {
		s.fail(invalid("expected %s after byte %d", want, s.dec.InputOffset()))
	}
	return s.err == nil
}

func (s *scanner) expect(kind jsontext.Kind, want string) {
	if s.is(kind, want) {
		_, s.err = s.dec.ReadToken()
	}
}

// accept consumes the next token if it has the given kind.
func (s *scanner) accept(kind jsontext.Kind) bool {
	if s.peek() != kind {
		return false
	}
	_, s.err = s.dec.ReadToken()
	return s.err == nil
}

// more reports whether the open array or object has another member, and
// consumes its closer if not.
func (s *scanner) more(closer jsontext.Kind) bool {
	return !s.accept(closer) && s.err == nil
}

// raw returns the text of a string or number, valid until the next call.
func (s *scanner) raw(kind jsontext.Kind, want string) []byte {
	if !s.is(kind, want) {
		return nil
	}
	var value jsontext.Value
	value, s.err = s.dec.ReadValue()
	return value
}

// text returns a string's content, valid until the next call.
func (s *scanner) text() []byte {
	raw := s.raw('"', "a string")
	if s.err != nil {
		return nil
	}
	if bytes.IndexByte(raw, '\\') < 0 {
		return raw[1 : len(raw)-1]
	}
	s.scratch, s.err = jsontext.AppendUnquote(s.scratch[:0], raw)
	return s.scratch
}

func (s *scanner) uint() uint64 {
	raw := s.raw('0', "a number")
	if s.err != nil {
		return 0
	}
	n, err := strconv.ParseUint(string(raw), 10, 64)
	if err != nil {
		s.fail(invalid("%.40s is not an unsigned 64-bit integer", raw))
	}
	return n
}

// skip passes over a value. The reference reader decodes even the values that
// it ignores, so they must keep to its depth and to the range of a float64.
func (s *scanner) skip() {
	for depth := s.dec.StackDepth(); s.err == nil; {
		if s.peek() == '0' {
			raw := s.raw('0', "a number")
			if _, err := strconv.ParseFloat(string(raw), 64); err != nil {
				s.fail(invalid("the number %.40s is out of range", raw))
			}
		} else if s.err == nil {
			_, s.err = s.dec.ReadToken()
		}
		switch now := s.dec.StackDepth(); {
		case now > maxDepth:
			s.fail(invalid("values nest more than %d deep", maxDepth))
		case now <= depth:
			return
		}
	}
}
