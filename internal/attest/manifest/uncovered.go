package manifest

import (
	"path"
	"slices"
	"strings"

	"mstore/internal/scan"
	"mstore/internal/scan/container"
)

// LeavesOut reports whether a file is one of the Uncovered, or in one.
func (c *Claim) LeavesOut(name string) bool { return isWithin(name, c.Uncovered) }

func isWithin(name string, paths []string) bool {
	return slices.ContainsFunc(paths, func(p string) bool { return name == p || strings.HasPrefix(name, p+"/") })
}

// admitUncovered judges a file that the claim leaves out, and reports whether it passes unchecked.
func (m *Match) admitUncovered(name string) (unchecked bool) {
	if !isWithin(name, m.NoCodeIn) || !isCodeOrWeights(m.listing, name) {
		return true
	}
	known, ok := (&Manifest{Files: m.Optional}).File(name)
	if ok {
		m.pairs = append(m.pairs, pair{known, name})
	} else {
		m.Inventory.problem(name, "", "extra: it is code or weights that %s does not cover; remove it, or leave it out with --exclude", m.Called)
	}
	return false
}

// isCodeOrWeights reports whether a program might run the file, or load it as a model.
func isCodeOrWeights(l *scan.Listing, name string) bool {
	switch strings.ToLower(path.Ext(name)) {
	case ".py", ".pyc", ".pyd", ".pyw", ".pyz", ".ipynb", ".whl", ".egg", ".pth", ".jinja", ".js", ".mjs", ".cjs",
		".sh", ".bash", ".bat", ".cmd", ".ps1", ".exe", ".dll", ".so", ".dylib",
		".pkl", ".pickle", ".joblib", ".bin", ".pt", ".h5", ".keras", ".npy", ".npz":
		return true
	}
	_, parsed, _ := l.Find(name)
	return len(parsed.Tensors) > 0 || container.LooksLikeWeights(name)
}
