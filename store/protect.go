package store

import (
	"context"
	"fmt"
	"slices"

	"mstore/internal/lib/fault"
	"mstore/internal/repo/catalog"
	"mstore/merkle"
)

// Protection describes a call of [Store.Protect] or [Store.Unprotect].
type Protection struct {
	Root merkle.ID `json:"root"`
	Refs []string  `json:"refs"` // the NAME:TAG of each tag that the call was about
}

// Protect keeps a tag and its version until [Store.Unprotect]: whatever would remove or move either fails
// with [ErrConflict], even with Force, and [Store.Prune] passes over it. A ref with no tag, or
// with latest, stands for all the version's other tags. The store must have format 2.
func (s *Store) Protect(ctx context.Context, ref string) (*Protection, error) {
	return s.setProtection(ctx, ref, catalog.OpProtect)
}

// Unprotect lifts what [Store.Protect] did. It is no error if the tag is not protected.
func (s *Store) Unprotect(ctx context.Context, ref string) (*Protection, error) {
	return s.setProtection(ctx, ref, catalog.OpUnprotect)
}

func (s *Store) setProtection(ctx context.Context, ref string, op catalog.Op) (*Protection, error) {
	parsed, err := catalog.ParseRef(ref)
	if err != nil {
		return nil, err
	}
	var done *Protection
	err = s.editVersion(ctx, string(op), parsed, func(m *catalog.Model, v catalog.Version) (*catalog.Entry, error) {
		tags := []string{parsed.Tag}
		if parsed.Tag == "" || parsed.Tag == catalog.Latest {
			tags = lastingTags(m.TagsOf(v.Root))
		}
		if len(tags) == 0 {
			err := fault.Errorf(ErrUsage, "%s has no tag that can be protected: latest moves with every add", parsed)
			return nil, fault.WithHint(err, fmt.Sprintf("give it one with `mstore tag %s %s:TAG`", parsed, m.Name))
		}
		done = &Protection{Root: v.Root}
		for _, tag := range tags {
			done.Refs = append(done.Refs, m.Name+":"+tag)
		}
		e := &catalog.Entry{Op: op}
		if op == catalog.OpProtect {
			e.Protect = slices.DeleteFunc(tags, func(tag string) bool { return m.Protected[tag] })
		} else {
			e.Unprotect = slices.DeleteFunc(tags, func(tag string) bool { return !m.Protected[tag] })
		}
		return e.OrNil(), nil
	})
	if err != nil {
		return nil, err
	}
	return done, nil
}
