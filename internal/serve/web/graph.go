package web

import (
	"cmp"
	"maps"
	"slices"
)

const (
	maxNodes   = 48 // in one picture
	maxFanOut  = 10 // the children of a node that are drawn apart
	maxDepth   = 8
	longSeries = 6 // a model with more dependent versions than this is drawn as one node
)

// A graph is a picture of what is based on what: a tree for each family. The browser lays it out.
type graph struct {
	Families []*node
	Omitted  int // the versions of families for which there is no room
}

// A node is one version, or several.
type node struct {
	Name, Href, Class string
	Logical, Stored   int64
	Children          []*node
	More              int // the versions beneath it for which there is no room

	members []*versionUsage
	parent  *node
}

// Count returns how many versions the node stands for.
func (n *node) Count() int { return len(n.members) }

// Depth returns how many nodes the longest line from n has.
func (n *node) Depth() int {
	below := min(n.More, 1)
	for _, c := range n.Children {
		below = max(below, c.Depth())
	}
	return 1 + below
}

// Compare links to the comparison of the parent's last version with the node's, if both are there.
func (n *node) Compare() *anchor {
	if n.parent == nil {
		return nil
	}
	a, b := n.parent.members[n.parent.Count()-1], n.members[n.Count()-1]
	if a.Removed || b.Removed {
		return nil
	}
	return &anchor{"Compare " + a.Ref + " with " + b.Ref, link("diff", "a", a.Ref, "b", b.Ref)}
}

// MoreHref returns the address of a list that has all the node's children.
func (n *node) MoreHref() string {
	if n.Href == "" { // those of removed versions are in one model
		return link("model", "name", n.members[0].Model) + "#versions"
	}
	return n.Href + "#dependents"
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
	roots := slices.DeleteFunc(nodes, func(n *node) bool { return n.parent != nil || len(n.Children) == 0 })
	slices.SortStableFunc(roots, func(a, b *node) int { return b.versions() - a.versions() })
	var g graph
	room := maxNodes
	for _, root := range roots {
		if room < 2 {
			g.Omitted += root.versions()
			continue
		}
		root.trim(&room)
		g.Families = append(g.Families, root)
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
			n.parent, base.Children = base, append(base.Children, n)
			return
		}
	}
}

// versions counts those of n and all beneath it.
func (n *node) versions() int {
	total := len(n.members)
	for _, c := range n.Children {
		total += c.versions()
	}
	return total
}

// trim cuts the tree down to the room that is left, nearest nodes first.
func (n *node) trim(room *int) {
	*room--
	for depth, level := 1, []*node{n}; len(level) > 0; depth++ {
		var next []*node
		for _, at := range level {
			keep := min(len(at.Children), maxFanOut, *room)
			if depth == maxDepth {
				keep = 0
			}
			if keep < len(at.Children) {
				slices.SortStableFunc(at.Children, func(a, b *node) int { return b.versions() - a.versions() })
			}
			for _, c := range at.Children[keep:] {
				at.More += c.versions()
			}
			at.Children, *room = at.Children[:keep], *room-keep
			next = append(next, at.Children...)
		}
		level = next
	}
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
