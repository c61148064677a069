package transport

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"

	"mstore/internal/lib/fault"
	"mstore/internal/net/link"
	"mstore/internal/net/wire"
)

// On a byte stream the server speaks first: the greeting and its protocol
// version on one line. Each request then starts with a line "version op".
const (
	greeting  = "\x00mstore-protocol "
	maxBanner = 1 << 20 // of what a login script may print before the greeting
)

// A duplex is one live connection to a server.
type duplex interface {
	io.ReadWriter
	// hangUp makes reads and writes fail, and returns why the server is gone
	// if it knows. It may be called many times, and at once.
	hangUp() error
}

// stream is a [Transport] that takes turns on one connection.
type stream struct {
	dial  func() (duplex, error)
	gauge *link.Gauge

	mu      sync.Mutex
	conn    duplex
	out     io.Writer
	in      *bufio.Reader
	greeted bool // at some time, so a failure now may well pass
}

func (s *stream) Streams() int { return 1 }

func (s *stream) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conn != nil {
		_ = s.conn.hangUp()
		s.conn = nil
	}
	return nil
}

func (s *stream) connect(ctx context.Context) error {
	conn, err := s.dial()
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = conn.hangUp() })()
	gauged := s.gauge.Stream(conn)
	s.out, s.in = gauged, bufio.NewReaderSize(gauged, 64<<10)
	err = awaitGreeting(s.in)
	if err == nil {
		s.conn, s.greeted = conn, true
		return nil
	}
	why := conn.hangUp()
	if why != nil && errors.Is(err, io.EOF) {
		err = why
	}
	if errors.Is(err, fault.ErrDenied) || errors.Is(err, fault.ErrTooNew) {
		return err
	} else if s.greeted {
		return wire.Broken(err)
	}
	return fault.Errorf(fault.ErrUnreachable, "%w", err)
}

func awaitGreeting(in *bufio.Reader) error {
	var banner []byte
	for !bytes.HasSuffix(banner, []byte(greeting)) {
		c, err := in.ReadByte()
		if err != nil {
			return fmt.Errorf("the other side closed the connection before mstore answered: %w", err)
		}
		banner = append(banner, c)
		if len(banner) > maxBanner {
			return fmt.Errorf("the other side is not mstore: it starts with %.40q", banner)
		}
	}
	version, err := in.ReadSlice('\n')
	if bytes.HasSuffix(version, []byte("\r\n")) {
		return fault.WithHint(errors.New("the connection has a terminal, which garbles binary data"), "leave -t out of the ssh command")
	}
	if err != nil {
		return err
	}
	return checkVersion(strings.TrimSpace(string(version)))
}

// checkVersion refuses a server whose greeting names another protocol.
func checkVersion(text string) error {
	version, err := strconv.Atoi(text)
	switch {
	case err != nil || version < wire.Version:
		return fmt.Errorf("the other side is not mstore: it names the protocol %.20q", text)
	case version > wire.Version:
		return fault.TooNew("the remote mstore speaks protocol %d, and this one speaks protocol %d", version, wire.Version)
	}
	return nil
}

func (s *stream) RoundTrip(ctx context.Context, op string, request func(io.Writer) error, reply func(io.Reader) error, _ func()) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conn == nil {
		if err := s.connect(ctx); err != nil {
			return err
		}
	}
	conn := s.conn
	defer context.AfterFunc(ctx, func() { _ = conn.hangUp() })()
	err := exchange(func() error {
		if _, err := fmt.Fprintf(s.out, "%d %s\n", wire.Version, op); err != nil {
			return wire.Broken(err)
		}
		return request(s.out)
	}, func() error { return reply(s.in) }, func() { _ = conn.hangUp() })
	if err == nil {
		return nil
	}
	s.conn = nil // nobody knows where in the stream the two sides are
	why := conn.hangUp()
	if why != nil && errors.Is(err, wire.ErrBroken) {
		return wire.Broken(why)
	}
	return err
}

// exchange runs both halves of a round trip, and returns the error that explains most.
func exchange(request, reply func() error, abort func()) error {
	sent := make(chan error, 1)
	go func() {
		err := request()
		// If only the link failed, the server may have said why before it left.
		if err != nil && !errors.Is(err, wire.ErrBroken) {
			abort()
		}
		sent <- err
	}()
	replyErr := reply()
	if replyErr != nil {
		abort()
	}
	err := <-sent
	if err != nil && (replyErr == nil || !errors.Is(err, wire.ErrBroken)) {
		return err
	}
	return replyErr
}

// ServeStream answers requests on a byte stream, until it ends or one fails.
// A failure that the client has been told about is no error here.
func ServeStream(ctx context.Context, h wire.Handler, in io.Reader, out io.Writer) error {
	if _, err := fmt.Fprintf(out, "%s%d\n", greeting, wire.Version); err != nil {
		return err
	}
	requests := bufio.NewReaderSize(in, 64<<10)
	for {
		line, err := requests.ReadSlice('\n')
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		version, op, _ := strings.Cut(strings.TrimSpace(string(line)), " ")
		if version != fmt.Sprint(wire.Version) {
			return wire.NewWriter(out).Fail(fault.WithHint(fault.Errorf(fault.ErrTooNew, "the remote mstore does not speak protocol %.20q", version), "upgrade it"))
		}
		if wire.Answer(ctx, h, op, requests, out) != nil {
			// Leaving now could reset the connection before the client has read why.
			_, _ = io.Copy(io.Discard, requests)
			return nil
		}
	}
}
