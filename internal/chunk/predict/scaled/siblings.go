package scaled

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"mstore/internal/chunk/predict"
)

const (
	reach       = 7 // how far from its codes, in the order of names, a tensor of scales is looked for
	maxSiblings = 8
	maxState    = 4 << 10 // bytes of bitsandbytes' JSON
)

// codes is a tensor that may hold codes.
type codes struct {
	*predict.Target
	siblings []*predict.Target // smaller tensors that may hold its scales, the likeliest first
}

// A siblingIndex finds the tensors whose names are most like a given one's.
type siblingIndex struct {
	targets []*predict.Target
	byName  []*predict.Target // made on first use
}

func compareNames(a, b *predict.Target) int {
	return cmp.Or(cmp.Compare(a.Set, b.Set), cmp.Compare(a.Name, b.Name))
}

// of returns the likely siblings of target i: those in its module, or failing that, its neighbours.
func (x *siblingIndex) of(i int) []*predict.Target {
	if x.byName == nil {
		x.byName = slices.SortedFunc(slices.Values(x.targets), compareNames)
	}
	t := x.targets[i]
	at, _ := slices.BinarySearchFunc(x.byName, t, compareNames)
	var near []*predict.Target
	for _, s := range slices.Concat(around(x.targets, i, 2), around(x.byName, at, reach)) {
		if s.Set == t.Set && s.Size > 0 && s.Size < t.Size && !slices.Contains(near, s) {
			near = append(near, s)
		}
	}
	slices.SortStableFunc(near, func(a, b *predict.Target) int {
		return sharedPrefix(b.Name, t.Name) - sharedPrefix(a.Name, t.Name)
	})
	module := strings.LastIndexAny(t.Name, "./_") + 1
	outside := slices.IndexFunc(near, func(s *predict.Target) bool { return sharedPrefix(s.Name, t.Name) < module })
	if outside > 0 {
		near = near[:outside]
	}
	return near[:min(len(near), maxSiblings)]
}

func around(list []*predict.Target, i, distance int) []*predict.Target {
	return list[max(0, i-distance):min(len(list), i+distance+1)]
}

func sharedPrefix(a, b string) int {
	n := 0
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}

// A quantState is what bitsandbytes writes beside 4-bit codes.
type quantState struct {
	Type  string   `json:"quant_type"`
	Shape []uint32 `json:"shape"`
	Mean  float32  `json:"nested_offset"`
}

// state returns the zero quantState if no sibling holds one.
func (c *codes) state() (quantState, error) {
	for _, s := range c.siblings {
		if s.DType != "U8" || s.Size > maxState || !strings.HasPrefix(s.Name, c.Name) {
			continue
		}
		data, err := readBytes(s, 0, s.Size)
		if err != nil {
			return quantState{}, err
		}
		var state quantState
		if json.Unmarshal(data, &state) == nil && state.Type != "" {
			return state, nil
		}
	}
	return quantState{}, nil
}
