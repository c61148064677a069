package bridge

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	gosync "sync"

	"mstore/internal/lib/cache"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/userdir"
	"mstore/internal/net/address"
	"mstore/store"
	"mstore/sync"
)

// A place is where a session's versions are.
type place struct {
	kind   address.Kind
	store  *store.Store // nil for a server
	reader *sync.Remote // for names and for the chunks of open versions
	opened *cache.Cache[string, *version]

	dial func() (*sync.Remote, error)
	mu   gosync.Mutex
	idle []*sync.Remote
}

// openVersions is how many trees are kept for the reads that follow a "show".
const openVersions = 4

type openArgs struct {
	Protocol int           `json:"protocol"`
	Store    address.Named `json:"store"`
}

func (c *call) open(args openArgs) (any, error) {
	if args.Protocol != Protocol {
		err := fault.Errorf(fault.ErrUsage, "the Python package speaks protocol %d, and this mstore speaks %d", args.Protocol, Protocol)
		return nil, fault.WithHint(err, "use the package and the binary of one release")
	}
	if c.place != nil {
		return nil, fault.Errorf(fault.ErrUsage, "a store is open already")
	}
	named := args.Store
	at, err := locate(&named)
	if err != nil {
		return nil, err
	}
	p := &place{kind: at.Kind, opened: cache.New[string, *version](openVersions)}
	p.dial = func() (*sync.Remote, error) { return c.OpenRemote(named) }
	if p.reader, err = p.dial(); err != nil {
		return nil, err
	}
	if at.Kind == address.Folder || at.Kind == address.S3 {
		if p.store, err = store.Open(c.ctx, at.Path); err != nil {
			return nil, errors.Join(err, p.reader.Close())
		}
	}
	c.place = p
	return map[string]any{"location": named.Location, "folder": at.Kind == address.Folder}, nil
}

// locate finds a store, and spells its location so that it does not depend on the working folder.
// What is neither an address nor a remote's name is a folder.
func locate(named *address.Named) (address.Address, error) {
	location := cmp.Or(named.Location, os.Getenv("MSTORE_DIR"), userdir.Store())
	if address.IsName(named.Location) {
		book, err := address.ReadBook(userdir.Remotes())
		if err != nil {
			return address.Address{}, err
		}
		if saved := book.Find(location); saved != nil {
			return address.Parse(saved.Location)
		}
	}
	at, err := address.Parse(location)
	if strings.Contains(location, "://") || err == nil && at.Kind == address.SSH {
		named.Location = location
		return at, err
	}
	if named.Location, err = filepath.Abs(location); err != nil {
		return at, err
	}
	return address.Parse(named.Location)
}

// withRemote lends use a connection of its own, so that it blocks nobody and its report counts only its own bytes.
func (p *place) withRemote(use func(*sync.Remote) (any, error)) (any, error) {
	r, err := p.takeRemote()
	if err != nil {
		return nil, err
	}
	result, err := use(r)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, r)
	return result, err
}

func (p *place) takeRemote() (*sync.Remote, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == 0 {
		return p.dial()
	}
	r := p.idle[len(p.idle)-1]
	p.idle = p.idle[:len(p.idle)-1]
	return r, nil
}

func (p *place) version(ctx context.Context, ref string) (*store.Version, error) {
	if p.kind == address.Folder {
		return p.store.Version(ctx, ref)
	}
	return p.reader.Version(ctx, ref)
}

func (p *place) close() error {
	errs := []error{p.reader.Close()}
	for _, r := range p.idle {
		errs = append(errs, r.Close())
	}
	if p.store != nil {
		errs = append(errs, p.store.Close())
	}
	return errors.Join(errs...)
}
