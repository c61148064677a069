// Package bridge is the child process of the Python package. It answers the requests
// in docs/python-protocol.md by calling packages store and sync.
package bridge

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	gosync "sync"
	"time"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/net/address"
	"mstore/sync"
)

// Options connect a session to its parent, and to what the command line knows.
type Options struct {
	In  io.Reader
	Out io.Writer
	// Descriptors is the socket over which shared memory arrives, or nil.
	Descriptors *os.File
	// OpenRemote opens a remote by its name or location. Its other fields override what was saved with the name.
	OpenRemote func(address.Named) (*sync.Remote, error)
	// Explain returns the JSON form of an error.
	Explain func(error) any
}

// How often progress is reported, and how long a cancelled request may take to clean up once the parent has gone.
const (
	progressInterval = 100 * time.Millisecond
	cleanupTime      = 2 * time.Second
)

// A session is all that one parent has open.
type session struct {
	Options
	ctx     context.Context
	place   *place // nil before the request "open"
	regions regions
	running gosync.WaitGroup

	sending gosync.Mutex // guards Out

	mu      gosync.Mutex
	cancels map[uint64]context.CancelFunc
}

// Serve answers requests until the input or ctx ends. It then cancels those that are running.
func Serve(ctx context.Context, opts Options) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	s := &session{Options: opts, ctx: ctx, cancels: map[uint64]context.CancelFunc{}}
	closed := make(chan error, 1)
	go func() {
		err := s.readRequests()
		stop()
		s.running.Wait()
		closed <- errors.Join(err, s.close())
	}()
	<-ctx.Done()
	select {
	case err := <-closed:
		return err
	case <-time.After(cleanupTime):
		return nil // a store survives this as it does a crash
	}
}

func (s *session) readRequests() error {
	in := bufio.NewReader(s.In)
	for {
		req, err := readRequest(in)
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return nil
		} else if err != nil {
			return err
		}
		s.start(req)
	}
}

func (s *session) close() error {
	if s.place == nil {
		return nil
	}
	return s.place.close()
}

// A call is a request that is being answered.
type call struct {
	*session
	ctx      context.Context
	progress work.Progress
	in, out  []byte // the payloads of the request and of its reply
}

// An op answers one kind of request.
type op func(c *call, args json.RawMessage) (any, error)

// withArgs makes an op of a function that takes its arguments as a struct.
func withArgs[Args any](answer func(*call, Args) (any, error)) op {
	return func(c *call, text json.RawMessage) (any, error) {
		var args Args
		decoder := json.NewDecoder(bytes.NewReader(text))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&args); err != nil {
			return nil, fault.Errorf(fault.ErrUsage, "the request's arguments: %w", err)
		}
		return answer(c, args)
	}
}

// inOrderOps are quick, and end before the next request is read.
func inOrderOps() map[string]op {
	return map[string]op{
		"open": withArgs((*call).open), "cancel": withArgs((*call).cancel),
		"map": withArgs((*call).mapRegion), "drop": withArgs((*call).dropRegion),
	}
}

// concurrentOps need an open store.
func concurrentOps() map[string]op {
	return map[string]op{
		"put": withArgs((*call).put), "get": withArgs((*call).get),
		"save": withArgs((*call).save), "add": withArgs((*call).add),
		"show": withArgs((*call).show), "wait": withArgs((*call).wait),
		"load": withArgs((*call).load), "read": withArgs((*call).read),
		"checkout": withArgs((*call).checkout), "ls": withArgs((*call).ls), "diff": withArgs((*call).diff),
		"push": withArgs((*call).push), "pull": withArgs((*call).pull),
	}
}

func (s *session) start(req *request) {
	c := &call{session: s, ctx: s.ctx, in: req.payload, progress: s.reporter(req.ID)}
	if answer := inOrderOps()[req.Op]; answer != nil {
		c.finish(req, answer)
		return
	}
	answer := concurrentOps()[req.Op]
	if answer == nil || s.place == nil {
		err := fault.Errorf(fault.ErrUsage, "the request %.40q is unknown, or came before \"open\"", req.Op)
		s.send(reply{ID: req.ID, Error: s.Explain(err)}, nil)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	c.ctx, s.cancels[req.ID] = context.WithCancel(s.ctx)
	s.running.Go(func() {
		c.finish(req, answer)
		s.endCall(req.ID)
	})
}

func (c *call) finish(req *request, answer op) {
	result, err := answer(c, req.Args)
	if err != nil {
		c.send(reply{ID: req.ID, Error: c.Explain(err)}, nil)
		return
	}
	c.send(reply{ID: req.ID, Result: result}, c.out)
}

func (s *session) send(r reply, payload []byte) {
	s.sending.Lock()
	defer s.sending.Unlock()
	_ = writeFrame(s.Out, r, payload) // the parent has gone, so the input ends too
}

func (s *session) reporter(id uint64) work.Progress {
	last := time.Now()
	return func(phase string, done, total int64) {
		if time.Since(last) >= progressInterval {
			last = time.Now()
			s.send(reply{ID: id, Progress: &progress{phase, done, total}}, nil)
		}
	}
}

type cancelArgs struct {
	Request uint64 `json:"request"`
}

func (c *call) cancel(args cancelArgs) (any, error) {
	c.endCall(args.Request)
	return nil, nil
}

func (s *session) endCall(id uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if cancel := s.cancels[id]; cancel != nil {
		cancel()
		delete(s.cancels, id)
	}
}
