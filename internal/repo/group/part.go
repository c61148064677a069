package group

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/repo/backend"
	"mstore/internal/repo/catalog"
	"mstore/internal/repo/claim"
	"mstore/internal/repo/pack"
	"mstore/merkle"
)

// A Part is one writer's files, as a tree that no log names.
type Part struct {
	Definition
	Index int       `json:"index"`
	Root  merkle.ID `json:"root"`
	Size  int64     `json:"size"` // of its files
	catalog.About
	Force        bool `json:"force,omitempty"`
	AllowDamaged bool `json:"allow_damaged,omitempty"`
}

// A PartName is where a part lies. A part counts only while its claim exists, so whatever
// drops the claims of interrupted transfers, in any release, drops parts too.
type PartName struct {
	key   string
	index int
	owner string // of its claim alone, and of no pack
}

// NewName returns a name that no run of the part has had.
func (p *Part) NewName() PartName {
	var owner pack.Owner
	_, _ = rand.Read(owner[:])
	return PartName{keyOf(p.ID), p.Index, owner.String()}
}

// Claim returns the file name of the part's claim.
func (n PartName) Claim() string { return n.owner + "." + n.key }

func (n PartName) path() string { return fmt.Sprintf("%s/%s.%d.%s", PartDir, n.key, n.index, n.owner) }

var partName = regexp.MustCompile(`^([0-9a-f]{64})\.(0|[1-9][0-9]{0,4})\.([0-9a-f]{16})$`)

func parsePartName(file string) (PartName, bool) {
	match := partName.FindStringSubmatch(strings.ToLower(file))
	if match == nil {
		return PartName{}, false
	}
	index, _ := strconv.Atoi(match[2])
	return PartName{match[1], index, match[3]}, true
}

// listParts sorts the parts of all groups by whether they still have their claims.
// A claim is written before its part, so it is listed after.
func listParts(ctx context.Context, b backend.Backend) (live, dead []PartName, err error) {
	infos, err := b.List(ctx, PartDir)
	if err != nil || len(infos) == 0 {
		return nil, nil, err
	}
	claims, err := claim.List(ctx, b, claim.Dir)
	if err != nil {
		return nil, nil, err
	}
	slices.Sort(claims)
	for _, info := range infos {
		name, ok := parsePartName(info.Name)
		if !ok || info.Dir {
			continue
		}
		if _, claimed := slices.BinarySearch(claims, name.Claim()); claimed {
			live = append(live, name)
		} else {
			dead = append(dead, name)
		}
	}
	return live, dead, nil
}

// readParts returns what the names hold, with nil for a part that is gone or damaged and must be run again.
func readParts(ctx context.Context, b backend.Backend, names []PartName) ([]*Part, error) {
	parts := make([]*Part, len(names))
	return parts, work.Requests(ctx, len(names), func(i int) error {
		p, err := read[Part](ctx, b, names[i].path())
		if p != nil && p.Index == names[i].index && p.Index < p.Count && p.Count <= maxParts {
			parts[i] = p
		}
		if errors.Is(err, fault.ErrCorrupt) {
			return nil
		}
		return err
	})
}

// Publish makes the part count, once its claim has been written under name. It replaces earlier
// runs of the part that had the same files, or with Force any.
//
// Otherwise both stay, and the error is [ErrTwoRuns]. Other files are a sign that the whole group is
// being run again, and the remaining parts of the first attempt must not complete the second.
func (p *Part) Publish(ctx context.Context, b backend.Backend, name PartName) error {
	// Only what was there before is replaced, so two runs at once cannot remove each other.
	names, _, err := listParts(ctx, b)
	if err != nil {
		return err
	}
	names = slices.DeleteFunc(names, func(n PartName) bool { return n.key != name.key || n.index != name.index })
	earlier, err := readParts(ctx, b, names)
	if err != nil {
		return err
	}
	if err := backend.PutSealed(ctx, b, name.path(), p); err != nil {
		return err
	}
	var replaced []PartName
	for i, other := range earlier {
		if other == nil || other.Root == p.Root || p.Force {
			replaced = append(replaced, names[i])
		}
	}
	if err := drop(ctx, b, replaced); err != nil || len(replaced) == len(names) {
		return err
	}
	return p.errTwoRuns()
}

// ErrTwoRuns is the cause of the conflict when a part has been stored with two different contents.
var ErrTwoRuns = errors.New("was stored twice with different files, so the group cannot be completed")

func (p *Part) errTwoRuns() error {
	err := fault.Errorf(fault.ErrConflict, "part %d of group %q %w", p.Index, p.ID, ErrTwoRuns)
	return fault.WithHint(err, fmt.Sprintf("if all parts are being run again, give them a new group ID; to replace only part %d, run it with --force", p.Index))
}

// drop deletes parts and their claims.
func drop(ctx context.Context, b backend.Backend, names []PartName) error {
	return work.Requests(ctx, len(names), func(i int) error {
		if err := b.Delete(ctx, claim.Dir+"/"+names[i].Claim()); err != nil {
			return err
		}
		return b.Delete(ctx, names[i].path())
	})
}
