// Package sync moves versions between stores. The Merkle trees decide which
// chunks must move, and each travels as a delta against something that the
// receiver already has. The receiver checks every byte.
//
// Its errors are of the kinds in package store, and its structs grow as those do.
package sync

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	gosync "sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/time/rate"

	"mstore/internal/chunk"
	"mstore/internal/lib/budget"
	"mstore/internal/lib/work"
	"mstore/internal/net/address"
	"mstore/internal/net/link"
	"mstore/internal/net/transport"
	"mstore/internal/net/wire"
	"mstore/internal/repo"
	"mstore/store"
)

// RemoteOptions say how a remote is reached.
type RemoteOptions struct {
	RSH       string         // the ssh command, with any options; "ssh" if empty
	RemoteBin string         // the path of mstore on an ssh host; "mstore" if empty
	Token     string         // for an HTTP server
	RootCAs   *x509.CertPool // to check a TLS certificate against; the system's if nil
	BWLimit   int64          // bytes a second, both ways together; 0 for no limit
	Timeout   time.Duration  // for a link that carries nothing; a minute if 0
}

// A Remote is another store. It connects when it is first used. Reports are
// only accurate if it is used for one transfer at a time.
type Remote struct {
	name      string
	transport transport.Transport // nil for S3
	bucket    *lazyStore          // for S3, where the client does both sides' work
	stall     time.Duration
	gauge     *link.Gauge
	trips     atomic.Int64
	warnings  atomic.Pointer[[]string]
	pool      chunk.Pool
	close     func() error
	onBusy    func()
	toldBusy  rate.Sometimes
}

// Open returns the remote at location: a store's folder (starting with . or /),
// [user@]host:path, or an ssh://, http://, https:// or s3:// URL.
func Open(location string, opts RemoteOptions) (*Remote, error) {
	addr, err := address.Parse(location)
	if err != nil {
		return nil, err
	}
	r := newRemote(addr.String(), opts)
	via := link.Dialer{Gauge: r.gauge, Stall: r.stall, RootCAs: opts.RootCAs}
	switch addr.Kind {
	case address.HTTP:
		r.transport = transport.HTTP(location, opts.Token, via)
	case address.S3:
		r.bucket = &lazyStore{location: location, via: via}
		r.close = r.bucket.close
	case address.Folder:
		s := &lazyStore{location: addr.Path}
		r.transport, r.close = transport.Local(s.handler(), r.gauge), s.close
	case address.SSH:
		r.transport, err = transport.SSH(transport.SSHTarget{Host: addr.Host, Port: addr.Port, Path: addr.Path, Command: opts.RSH, Binary: opts.RemoteBin}, r.gauge)
	}
	if err != nil {
		return nil, err
	}
	return r, nil
}

func newRemote(name string, opts RemoteOptions) *Remote {
	return &Remote{
		name: name, stall: cmp.Or(opts.Timeout, link.DefaultStall), gauge: link.NewGauge(opts.BWLimit),
		pool: chunk.NewPool(), close: func() error { return nil },
		onBusy: func() {}, toldBusy: rate.Sometimes{Interval: time.Minute},
	}
}

// OnBusy has tell called when a server holds a request up for lack of room, at most once a minute. The
// request goes on by itself once there is room. Call OnBusy before the Remote is used.
func (r *Remote) OnBusy(tell func()) { r.onBusy = tell }

func (r *Remote) noteBusy() { r.toldBusy.Do(r.onBusy) }

// Close hangs up.
func (r *Remote) Close() error {
	if r.transport == nil {
		return r.close()
	}
	return errors.Join(r.transport.Close(), r.close())
}

func (r *Remote) usage() usage { return usage{r.gauge.Bytes(), r.trips.Load()} }

func (r *Remote) endpoint() endpoint { return endpoint{remote: r} }

// call makes one round trip, and names the remote in the errors that are its own.
func (r *Remote) call(ctx context.Context, op string, request func(*wire.Writer) error, reply func(*wire.Reader) error) error {
	err := r.callUntilAdmitted(ctx, op, request, reply)
	if errors.As(err, new(*wire.RemoteError)) || errors.Is(err, store.ErrUnreachable) || errors.Is(err, store.ErrDenied) {
		return fmt.Errorf("remote %s: %w", r.name, err)
	}
	return err
}

// callUntilAdmitted makes the request again for as long as the server says that it
// is busy. After much has moved, it is cheaper that the caller negotiates afresh.
func (r *Remote) callUntilAdmitted(ctx context.Context, op string, request func(*wire.Writer) error, reply func(*wire.Reader) error) error {
	const worthRepeating = 256 << 20
	pause := backoff.NewExponentialBackOff()
	pause.MaxInterval = 10 * time.Second
	for {
		before := r.gauge.Bytes()
		err := transport.Call(ctx, r.transport, r.stall, op, request, func(in *wire.Reader) error {
			in.OnBusy(r.noteBusy)
			return reply(in)
		})
		if !errors.Is(err, budget.ErrBusy) || r.gauge.Bytes()-before > worthRepeating {
			return err
		}
		r.noteBusy()
		if _, err := work.Receive(ctx, time.After(pause.NextBackOff())); err != nil {
			return err
		}
	}
}

// askWithRetries is ask with retries.
func (o op[Request, Reply]) askWithRetries(ctx context.Context, r *Remote, req Request) (reply Reply, err error) {
	err = retry(ctx, func() int { return 0 }, func() (err error) {
		reply, err = o.ask(ctx, r.endpoint(), req)
		return err
	})
	return reply, err
}

// Models lists the remote's models by name. A store that has not been created has none.
func (r *Remote) Models(ctx context.Context) ([]store.Model, error) {
	models, err := opModels.askWithRetries(ctx, r, none{})
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	}
	return models, err
}

// CheckExists is [store.Store.CheckExists] on the remote, at the cost of [Remote.Models].
// The store of a [Server] counts as created.
func (r *Remote) CheckExists(ctx context.Context) error {
	_, err := opModels.askWithRetries(ctx, r, none{})
	return err
}

// Versions lists the versions of one of the remote's models, the most recently added first.
func (r *Remote) Versions(ctx context.Context, name string) ([]store.Info, error) {
	return opVersions.askWithRetries(ctx, r, listRequest{name})
}

// ServeStream answers one client on a byte stream, as the far end of ssh does,
// from the store at location. It returns when the stream ends.
func ServeStream(ctx context.Context, location string, in io.Reader, out io.Writer) error {
	s := &lazyStore{location: location}
	return errors.Join(transport.ServeStream(ctx, s.handler(), in, out), s.close())
}

// A lazyStore opens on the first request, so that the client hears of any failure.
type lazyStore struct {
	location string
	via      link.Dialer

	mu   gosync.Mutex
	repo *repo.Repo
}

func (s *lazyStore) open(ctx context.Context) (*repo.Repo, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.repo == nil {
		r, err := repo.Open(ctx, s.location, s.via)
		if err != nil {
			return nil, err
		}
		s.repo = r
	}
	return s.repo, nil
}

// handler answers requests from the store.
func (s *lazyStore) handler() wire.Handler {
	access := storeAccess{pool: chunk.NewPool()}
	return handler(func(ctx context.Context) (peer, error) {
		r, err := s.open(ctx)
		if err != nil {
			return nil, err
		}
		return newStorePeer(ctx, r, access), nil
	})
}

func (s *lazyStore) close() error {
	if s.repo == nil {
		return nil
	}
	return s.repo.Close()
}
