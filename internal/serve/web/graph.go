package web

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"mstore/internal/lib/text"
)

// A node's box, and the room between boxes, in pixels. The template draws inside the box.
const (
	boxWidth, boxHeight = 216, 58
	gapX, gapY          = 60, 10
)

const (
	maxNodes   = 48 // in one picture
	maxFanOut  = 10 // the children of a node that are drawn apart
	longSeries = 6  // a model with more dependent versions than this is drawn as one node
)

// A graph is a picture of what is based on what: a tree for each family.
type graph struct {
	Families []family
	Omitted  int // versions that have relatives, and no room
}

type family struct {
	Width, Height int
	Nodes         []*node
	Edges         []edge
}

// A node is one version, or several.
type node struct {
	Name, Href, Class string
	Logical, Stored   int64
	X, Y              int

	members  []*versionUsage
	parent   *node
	children []*node
}

// Label returns the name, cut in the middle if the box is too narrow, since the tag at its end tells most.
func (n *node) Label() string {
	const room = 25
	if len(n.Name) <= room {
		return n.Name
	}
	return n.Name[:room/2] + "…" + n.Name[len(n.Name)-room/2:] // refs are ASCII
}

// Count returns how many versions the node stands for.
func (n *node) Count() int { return len(n.members) }

type edge struct {
	Path, Href, Title string
	Minor             bool // the version takes less from this base than from another
	X, Y              int  // of its link
}

func (n *node) include(v *versionUsage) {
	n.members, n.Logical, n.Stored = append(n.members, v), n.Logical+v.Logical, n.Stored+v.Stored
}

// newGraph draws the versions that have a relative among those given. current, which may be nil, stands out.
func newGraph(versions []*versionUsage, current *versionUsage) graph {
	nodes, nodeOf := makeNodes(versions, current)
	for _, n := range nodes {
		n.attachToBase(nodeOf)
	}
	roots := slices.DeleteFunc(nodes, func(n *node) bool { return n.parent != nil || len(n.children) == 0 })
	slices.SortStableFunc(roots, func(a, b *node) int { return b.versions() - a.versions() })
	var g graph
	room := maxNodes
	for _, root := range roots {
		if room < 2 {
			g.Omitted += root.versions()
			continue
		}
		var f family
		g.Omitted += root.trim(&room)
		f.place(root, 0)
		f.connect(nodeOf)
		g.Families = append(g.Families, f)
	}
	return g
}

// makeNodes gives each version a node. The versions of a long series share one,
// except those that another model is based on.
func makeNodes(versions []*versionUsage, current *versionUsage) (nodes []*node, nodeOf map[*versionUsage]*node) {
	inSeries := func(v *versionUsage) bool {
		return current == nil && !v.Removed && len(v.Bases) > 0 &&
			!slices.ContainsFunc(v.Dependents, func(d *versionUsage) bool { return d.Model != v.Model && d.Bases[0].versionUsage == v })
	}
	length, series := map[string]int{}, map[string]*node{}
	for _, v := range versions {
		if inSeries(v) {
			length[v.Model]++
		}
	}
	nodeOf = map[*versionUsage]*node{}
	for _, v := range versions {
		n := &node{Name: v.Ref, Href: v.Href()}
		switch {
		case v == current:
			n.Class = "here"
		case v.Removed:
			n.Class = "gone"
		case inSeries(v) && length[v.Model] > longSeries:
			n.Name, n.Href = v.Model, link("model", "name", v.Model)
			n = cmp.Or(series[v.Model], n)
			series[v.Model] = n
		}
		if len(n.members) == 0 {
			nodes = append(nodes, n)
		}
		n.include(v)
		nodeOf[v] = n
	}
	return nodes, nodeOf
}

// bases returns the other nodes that n is based on, the one that it takes most from first.
func (n *node) bases(nodeOf map[*versionUsage]*node) []*node {
	taken := map[*node]int64{}
	for _, v := range n.members {
		for _, b := range v.Bases {
			if to := nodeOf[b.versionUsage]; to != nil && to != n {
				taken[to] += b.Bytes
			}
		}
	}
	return slices.SortedFunc(maps.Keys(taken), func(a, b *node) int { return cmp.Or(cmp.Compare(taken[b], taken[a]), cmp.Compare(a.Name, b.Name)) })
}

// attachToBase hangs n under its main base. Versions can be based on each other, tensor
// by tensor, so a base that already hangs under n is passed over.
func (n *node) attachToBase(nodeOf map[*versionUsage]*node) {
	for _, base := range n.bases(nodeOf) {
		above := base
		for above != nil && above != n {
			above = above.parent
		}
		if above == nil {
			n.parent, base.children = base, append(base.children, n)
			return
		}
	}
}

// versions counts those of n and all beneath it.
func (n *node) versions() int {
	total := len(n.members)
	for _, c := range n.children {
		total += c.versions()
	}
	return total
}

// trim cuts the tree down to the room that is left, nearest nodes first, and returns how many versions it left out.
func (n *node) trim(room *int) (omitted int) {
	*room--
	for queue := []*node{n}; len(queue) > 0; queue = queue[1:] {
		at := queue[0]
		keep := min(len(at.children), maxFanOut, *room)
		if keep < len(at.children) {
			slices.SortStableFunc(at.children, func(a, b *node) int { return b.versions() - a.versions() })
		}
		for _, c := range at.children[keep:] {
			omitted += c.versions()
		}
		at.children, *room = at.children[:keep], *room-keep
		queue = append(queue, at.children...)
	}
	return omitted
}

// place gives each leaf a row of its own, and puts a parent halfway between its children.
func (f *family) place(n *node, depth int) {
	f.Nodes = append(f.Nodes, n)
	for _, c := range n.children {
		f.place(c, depth+1)
	}
	n.X = 1 + depth*(boxWidth+gapX)
	if len(n.children) == 0 {
		n.Y, f.Height = f.Height+1, f.Height+boxHeight+gapY
	} else {
		n.Y = (n.children[0].Y + n.children[len(n.children)-1].Y) / 2
	}
	f.Width = max(f.Width, n.X+boxWidth+6)
}

func (f *family) connect(nodeOf map[*versionUsage]*node) {
	for _, n := range f.Nodes {
		for _, base := range n.bases(nodeOf) {
			// A safeLine that would run backwards or under other boxes helps nobody. A version's page lists every base.
			if !slices.Contains(f.Nodes, base) || n.X-base.X != boxWidth+gapX {
				continue
			}
			f.Edges = append(f.Edges, newEdge(base, n))
		}
	}
}

// newEdge draws a curve from base to n. The one from n's parent links to the comparison of their last versions.
func newEdge(base, n *node) edge {
	x1, y1 := base.X+boxWidth, base.Y+boxHeight/2
	x2, y2 := n.X, n.Y+boxHeight/2
	e := edge{
		Path:  fmt.Sprintf("M%d %dC%d %d %d %d %d %dH%d", x1, y1, x1+gapX/2, y1, x1+gapX/6, y2, x2-gapX/4, y2, x2),
		Minor: base != n.parent, X: x2 - 13, Y: y2,
	}
	a, b := base.members[len(base.members)-1], n.members[len(n.members)-1]
	if !e.Minor && !a.Removed && !b.Removed {
		e.Href, e.Title = link("diff", "a", a.Ref, "b", b.Ref), "Compare "+a.Ref+" with "+b.Ref
	}
	return e
}

// Title describes the node in full.
func (n *node) Title() string {
	if n.members[0].Removed {
		return "What deltas still need of versions that were removed"
	}
	return fmt.Sprintf("%s: %s of %s, stored in %s", n.Name, text.Count(len(n.members), "version"), text.Bytes(n.Logical), text.Bytes(n.Stored))
}

// closeRelatives returns v with its nearest main bases and its direct dependents, bases first.
func closeRelatives(v *versionUsage) []*versionUsage {
	const generations = 2
	lineage := []*versionUsage{v}
	for at := v; len(lineage) <= generations && len(at.Bases) > 0 && !slices.Contains(lineage, at.Bases[0].versionUsage); {
		at = at.Bases[0].versionUsage
		lineage = append(lineage, at)
	}
	slices.Reverse(lineage)
	// Versions can be based on each other, so a dependent may be in the lineage too.
	others := slices.DeleteFunc(slices.Clone(v.Dependents), func(d *versionUsage) bool { return slices.Contains(lineage, d) })
	return append(lineage, others...)
}
