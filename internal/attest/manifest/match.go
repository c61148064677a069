package manifest

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"mstore/internal/lib/text"
	"mstore/internal/lib/work"
	"mstore/internal/scan"
)

// A Match is a claim, fitted to one Listing.
type Match struct {
	*Claim
	listing *scan.Listing
	pairs   []pair
	// Inventory is what is plain before the files are read: which are missing or extra.
	Inventory Report
	// Filtered are the claimed files that the filter leaves out.
	Filtered []string
}

const reasonMissing = "missing"

// A pair is a claimed file, and what the Listing calls it.
type pair struct {
	File
	name string
}

// Match finds the claimed files in l. Those that l's filter leaves out are not looked for.
func (c *Claim) Match(ctx context.Context, l *scan.Listing) (*Match, error) {
	m := &Match{Claim: c, listing: l}
	m.Inventory.Notes = slices.Clone(c.Unchecked)
	if l.Lone {
		m.matchLone()
		return m, nil
	}
	prefix, claimed := m.folderPrefix(), map[string]bool{}
	for _, f := range c.Files {
		name := m.trimmed(strings.TrimPrefix(f.Path, prefix))
		_, _, present := l.Find(name)
		claimed[name] = true
		switch {
		case f.Path == AnyFile:
			m.Inventory.problem("", "", "%s is about a single file, and this is a folder", c.Called)
			return m, nil
		case present:
			m.pairs = append(m.pairs, pair{f, name})
		case l.Selects(name):
			if err := m.checkUnlisted(ctx, f, name); err != nil {
				return nil, err
			}
		default:
			m.Filtered = append(m.Filtered, name)
		}
	}
	var extra, unchecked []string
	for _, in := range l.Inputs() {
		switch {
		case claimed[in.Name]:
		case c.LeavesOut(in.Name):
			if m.admitUncovered(in.Name) {
				unchecked = append(unchecked, in.Name)
			}
		default:
			extra = append(extra, in.Name)
			m.Inventory.problem(in.Name, "", "extra: %s does not list it", c.Called)
		}
	}
	m.Inventory.explainSpelling(extra)
	if len(unchecked) == 1 {
		m.Inventory.note("%q is not covered by %s", unchecked[0], c.Called)
	} else if len(unchecked) > 1 {
		m.Inventory.note("%s are not covered by %s", scan.Some(unchecked), c.Called)
	}
	if len(m.pairs) == 0 && len(m.Inventory.Problems) == 0 {
		m.Inventory.problem("", "", "nothing was checked: the filters leave none of the files that %s lists", c.Called)
	}
	return m, nil
}

// trimmed drops the blanks that copying leaves at the end of a checksum list's
// lines, unless a file really has that name.
func (m *Match) trimmed(name string) string {
	_, _, present := m.listing.Find(name)
	if present || !m.loose {
		return name
	}
	return strings.TrimRight(name, " \t")
}

// matchLone takes a single file for the one that is claimed, or else for the
// one whose path is the longest ending of its own.
func (m *Match) matchLone() {
	inputs := m.listing.Inputs()
	if len(inputs) == 0 {
		m.Inventory.problem("", "", "nothing was checked: the filters leave the file out")
		return
	}
	name := inputs[0].Name
	whole, _ := filepath.Abs(m.listing.Origin()) // failing that, nothing matches
	var best File
	for _, f := range m.Files {
		if len(m.Files) == 1 || strings.HasSuffix(filepath.ToSlash(whole), "/"+m.trimmed(f.Path)) && len(f.Path) > len(best.Path) {
			best = f
		}
	}
	switch called := m.trimmed(best.Path); {
	case best.Path == "":
		m.Inventory.problem(name, "", "extra: %s does not list it%s", m.Called, m.otherSpelling(name))
		return
	case len(m.Files) > 1:
		m.Inventory.note("checked only %q, of the %s in %s", best.Path, text.Count(len(m.Files), "file"), m.Called)
	case called != name && called != AnyFile && called != "":
		m.Inventory.note("%s calls this file %q", m.Called, called)
	}
	m.pairs = []pair{{best, name}}
}

// folderPrefix returns the folder's own name, if a checksum list was made from the folder above.
func (m *Match) folderPrefix() string {
	whole, _ := filepath.Abs(m.listing.Origin()) // failing that, nothing matches
	prefix := filepath.Base(whole) + "/"
	if !m.loose || slices.ContainsFunc(m.Files, func(f File) bool {
		_, _, present := m.listing.Find(f.Path)
		return present || !strings.HasPrefix(f.Path, prefix)
	}) {
		return ""
	}
	return prefix
}

// checkUnlisted judges a claimed file that the Listing lacks. Other programs list
// files that no version has, such as git's, and a checksum list may list itself.
func (m *Match) checkUnlisted(ctx context.Context, f File, name string) error {
	where := filepath.Join(m.listing.Origin(), filepath.FromSlash(name))
	info, err := os.Stat(where)
	switch {
	case err != nil || !info.Mode().IsRegular() || !filepath.IsLocal(name):
	case m.loose && m.Origin != nil && os.SameFile(info, m.Origin):
		m.Inventory.note("%s lists itself, which cannot be checked", m.Called)
		return nil
	case scan.NeverTaken(name) != "":
		sum, err := SumFile(ctx, where, new(work.Meter))
		if err != nil {
			return fmt.Errorf("check %q: %w", name, err)
		}
		if sum != f.SHA256 {
			m.Inventory.problem(name, "", "changed")
		}
		return nil
	}
	m.Inventory.problem(name, "", reasonMissing)
	return nil
}

// AddNeeds makes needs cover what Compare will look at.
func (m *Match) AddNeeds(needs *Needs) {
	needs.Tensors = needs.Tensors || len(m.Tensors) > 0 && m.Tensors[0].tree == nil
	if m.sidecar != nil && len(m.pairs) == 1 {
		needs.Sidecar, needs.ChunkSize = m.pairs[0].name, m.sidecar.ChunkSize
	}
}
