package container

import (
	"hash"
	"path"

	"mstore/merkle"
	"mstore/safetensors"
)

// These bound what listShards holds, whatever the size of the index.
const (
	maxAbsentShards = 10_000  // further shards that are not among the inputs go unreported
	maxAbsentBytes  = 8 << 20 // of their paths
	namesPerPass    = 1 << 19
)

// shardPath returns the path in the version of a shard that an index in dir names.
func shardPath(dir, name string) string {
	if path.IsAbs(name) {
		return name
	}
	return path.Join(dir, name)
}

// listShards returns the paths of the shards that the JSON index in r lists, in
// no order, and the number of its entries.
//
// Of the entries for one tensor only the last counts, so a shard is listed only
// if one of its entries is never replaced. Remembering one tensor for each shard
// settles that in one pass, unless that very tensor is given again.
func listShards(r *reader, dir string, inputs map[string]*entry) (paths []string, entries int, err error) {
	all := &shardFinder{dir: dir, inputs: inputs, hash: merkle.NewHash()}
	if err := safetensors.WalkIndex(r, r.size, all); err != nil {
		return nil, 0, err
	}
	unsettled, names := 0, 0
	for _, s := range all.shards {
		if !s.listed {
			unsettled, names = unsettled+1, names+s.entries
		}
	}
	again := &shardRecheck{all: all, passes: names/namesPerPass + 1}
	for ; unsettled > 0 && again.pass < again.passes; again.pass++ {
		if err := safetensors.WalkIndex(r, r.size, again); err != nil {
			return nil, 0, err
		}
		for _, s := range again.latest {
			if !s.listed {
				s.listed = true
				unsettled--
			}
		}
	}
	for name, s := range all.shards {
		if s.listed {
			paths = append(paths, name)
		}
	}
	return paths, all.entries, nil
}

type shard struct {
	entries int
	listed  bool // an entry for it is known that no later one has replaced
}

// A shardFinder is the first pass over an index.
type shardFinder struct {
	dir    string
	inputs map[string]*entry
	hash   hash.Hash
	sum    merkle.ID

	shards              map[string]*shard    // by path
	examples            map[merkle.ID]*shard // one tensor of each listed shard, by the hash of its name
	entries             int
	absent, absentBytes int

	lastName, lastPath string // neighbours mostly name the same file
}

func (f *shardFinder) Reset() {
	*f = shardFinder{dir: f.dir, inputs: f.inputs, hash: f.hash, lastPath: shardPath(f.dir, "")}
	f.shards, f.examples = map[string]*shard{}, map[merkle.ID]*shard{}
}

// keyOf hashes a tensor's name without allocating.
func (f *shardFinder) keyOf(tensor []byte) merkle.ID {
	f.hash.Reset()
	f.hash.Write(tensor)
	return merkle.ID(f.hash.Sum(f.sum[:0]))
}

func (f *shardFinder) pathOf(name []byte) string {
	if string(name) != f.lastName {
		f.lastName = string(name)
		f.lastPath = shardPath(f.dir, f.lastName)
	}
	return f.lastPath
}

func (f *shardFinder) Entry(tensor, name []byte) {
	f.entries++
	key := f.keyOf(tensor)
	if replaced := f.examples[key]; replaced != nil {
		replaced.listed = false
		delete(f.examples, key)
	}
	s := f.track(f.pathOf(name))
	if s == nil {
		return
	}
	s.entries++
	if !s.listed {
		s.listed, f.examples[key] = true, s
	}
}

// track returns the record of a shard, or nil for an absent one beyond the limits.
func (f *shardFinder) track(name string) *shard {
	if s := f.shards[name]; s != nil {
		return s
	}
	if f.inputs[name] == nil {
		if f.absent == maxAbsentShards || f.absentBytes > maxAbsentBytes {
			return nil
		}
		f.absent, f.absentBytes = f.absent+1, f.absentBytes+len(name)
	}
	f.shards[name] = &shard{}
	return f.shards[name]
}

// A shardRecheck finds the tensors that end up in unsettled shards. Each pass
// takes its own share of the tensors.
type shardRecheck struct {
	all          *shardFinder
	pass, passes int
	latest       map[merkle.ID]*shard
}

func (c *shardRecheck) Reset() { c.latest = map[merkle.ID]*shard{} }

func (c *shardRecheck) Entry(tensor, name []byte) {
	key := c.all.keyOf(tensor)
	if (int(key[0])<<8|int(key[1]))%c.passes != c.pass {
		return
	}
	s := c.all.shards[c.all.pathOf(name)]
	if s == nil || s.listed {
		delete(c.latest, key)
	} else {
		c.latest[key] = s
	}
}
