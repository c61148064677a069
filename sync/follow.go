package sync

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/repo/catalog"
	"mstore/merkle"
)

// FollowOptions adjust [Remote.Follow]. The folder is always switched atomically.
type FollowOptions struct {
	FolderOptions
	Keep int // how many versions' folders remain, the current one included; 0 means 2
	// Failed, if set, hears of each failure that Follow will try to outlast.
	Failed func(error)
}

// An Update is a version that a followed folder has been switched to.
type Update struct {
	Ref  string `json:"ref"`  // by a lasting tag if it has one, else by its root
	Path string `json:"path"` // the folder that the link now points to
	*Report
}

// Follow keeps dir at whatever version ref, NAME or NAME:TAG, names on the
// remote, and calls switched after each change. It skips versions that it has
// been too slow for, follows rollbacks, and waits for a model that is not there
// yet. It returns when ctx ends, when switched fails, or at an error that waiting cannot cure.
func (r *Remote) Follow(ctx context.Context, ref, dir string, opts FollowOptions, switched func(Update) error) error {
	if _, err := catalog.ParseTarget(ref); err != nil {
		return err
	}
	if opts.Keep < 0 {
		return fault.Errorf(fault.ErrUsage, "the number of versions to keep cannot be negative")
	}
	opts.Atomic = true
	pause := backoff.NewExponentialBackOff()
	pause.MaxInterval = 15 * time.Second
	var current merkle.ID
	// The first question is answered at once, so that a wrong address or token ends the command.
	for patient := false; ; patient = true {
		o, err := opWait.askWithRetries(ctx, r, waitRequest{ref, current, patient})
		if err != nil && !patient {
			return err
		}
		if err == nil && !o.Root.IsZero() && o.Root != current {
			if err := checkSeedsExist(opts.Seeds); err != nil {
				return err
			}
			var u Update
			u, err = r.update(ctx, o, dir, opts)
			if err == nil {
				current = o.Root
				if err := switched(u); err != nil {
					return err
				}
			}
		}
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err == nil:
			pause.Reset()
			continue
		case !mayPass(err):
			return err
		case opts.Failed != nil:
			opts.Failed(err)
		}
		if _, err := work.Receive(ctx, time.After(pause.NextBackOff())); err != nil {
			return err
		}
	}
}

// mayPass reports whether waiting might cure err. A link comes back, a store is
// repaired and a full disk is cleared, but a folder that cannot be written stays so.
func mayPass(err error) bool {
	if errors.Is(err, fault.ErrUnreachable) {
		return true
	}
	lasting := []error{
		fault.ErrDenied, fault.ErrUsage, fault.ErrConflict, fault.ErrTooNew,
		fs.ErrPermission, fs.ErrExist, errors.ErrUnsupported,
		syscall.EROFS, syscall.ENOTDIR, syscall.ELOOP, syscall.ENAMETOOLONG, syscall.EFBIG, syscall.EINVAL, syscall.EXDEV,
	}
	return !slices.ContainsFunc(lasting, func(target error) bool { return errors.Is(err, target) })
}

func checkSeedsExist(seeds []string) error {
	for _, seed := range seeds {
		if _, err := os.Stat(seed); errors.Is(err, fs.ErrNotExist) {
			return fault.WithHint(fmt.Errorf("the seed %s: %w", seed, fs.ErrNotExist), "check the path")
		}
	}
	return nil
}

func (r *Remote) update(ctx context.Context, o offer, dir string, opts FollowOptions) (u Update, err error) {
	ref := catalog.Ref{Name: o.Name, Root: o.Root.String()}
	i := slices.IndexFunc(o.Tags, func(tag string) bool { return tag != catalog.Latest })
	if i >= 0 {
		ref = catalog.Ref{Name: o.Name, Tag: o.Tags[i]}
	}
	u.Ref = ref.String()
	if u.Report, err = r.pullInto(ctx, o, dir, r.usage(), opts.FolderOptions, opts.Keep); err != nil {
		return u, err
	}
	if u.Path, err = filepath.Abs(dir); err != nil {
		return u, err
	}
	u.Path, err = filepath.EvalSymlinks(u.Path)
	return u, err
}
