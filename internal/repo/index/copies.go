package index

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"

	"mstore/internal/lib/varbuf"
	"mstore/internal/repo/pack"
	"mstore/merkle"
)

// A Copy is one stored copy of an object.
type Copy struct {
	Pack pack.Name
	pack.Entry
	Data []byte // the stored bytes of a node or sketch; nil for a chunk

	ChunksEnd int64 // where the pack's last chunk ends; Add works it out
}

// Place returns where the copy lies.
func (c *Copy) Place() pack.Place { return pack.Place{Pack: c.Pack, Offset: c.Offset} }

// Contents is what the index takes from one pack.
type Contents struct {
	Name   pack.Name
	Size   int64
	Copies []Copy

	Unsketched bool // its sketches are left out, and a later Add may bring them
}

// PackInfo is what the index knows of a whole pack.
type PackInfo struct {
	Size, ChunksEnd int64
	Unsketched      bool
}

func (p PackInfo) encode() []byte {
	b := binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, uint64(p.Size)), uint64(p.ChunksEnd))
	if p.Unsketched {
		return append(b, 1)
	}
	return append(b, 0)
}

// pack returns the zero PackInfo for a pack that is unknown.
func (t *tx) pack(name []byte) (PackInfo, error) {
	value := t.packs.get(name)
	if value == nil {
		return PackInfo{}, nil
	}
	value, err := unseal(name, value)
	if err != nil {
		return PackInfo{}, err
	}
	return PackInfo{int64(binary.LittleEndian.Uint64(value)), int64(binary.LittleEndian.Uint64(value[8:])), value[16] != 0}, nil
}

const keySize = 1 + len(merkle.ID{})

func objectKey(k pack.Key) []byte {
	return append(append(make([]byte, 0, keySize+len(pack.Name{})+4), byte(k.Kind)), k.ID[:]...)
}

// Drop forgets packs. Their entries stay in the file, unseen, until a Reset.
func (x *Index) Drop(names []pack.Name) error {
	keys := make([][]byte, len(names))
	for i := range names {
		keys[i] = names[i][:]
	}
	return x.update(func(t *tx) error { return t.packs.delete(keys) })
}

// Packs returns every known pack.
func (x *Index) Packs() (map[pack.Name]PackInfo, error) {
	packs := map[pack.Name]PackInfo{}
	return packs, x.view(func(t *tx) (err error) {
		for key := range t.packs.upFrom(nil) {
			if packs[pack.Name(key)], err = t.pack(key); err != nil {
				return err
			}
		}
		return nil
	})
}

// Pack returns the zero PackInfo for a pack that is unknown.
func (x *Index) Pack(name pack.Name) (info PackInfo, err error) {
	err = x.view(func(t *tx) error {
		info, err = t.pack(name[:])
		return err
	})
	return info, err
}

// Copies returns every copy of an object, the shallowest first.
func (x *Index) Copies(k pack.Key) (copies []Copy, err error) {
	err = x.view(func(t *tx) error {
		prefix := objectKey(k)
		for key, value := range t.copies.upFrom(prefix) {
			if !bytes.HasPrefix(key, prefix) {
				break
			}
			if copies, err = t.appendCopy(copies, key, value); err != nil {
				return err
			}
		}
		return nil
	})
	slices.SortStableFunc(copies, func(a, b Copy) int { return int(a.Depth) - int(b.Depth) })
	return copies, err
}

// Remembered returns what the index knows of some packs, which is all that is
// left of a table once it is cut off. It reads the whole index.
func (x *Index) Remembered(names []pack.Name) (packs []Contents, err error) {
	err = x.view(func(t *tx) error {
		at := map[pack.Name]int{}
		for _, name := range names {
			if info, err := t.pack(name[:]); err != nil {
				return err
			} else if info.Size > 0 {
				at[name], packs = len(packs), append(packs, Contents{Name: name, Size: info.Size, Unsketched: info.Unsketched})
			}
		}
		for key, value := range t.copies.upFrom(nil) {
			if i, ok := at[pack.Name(key[keySize:])]; ok {
				if packs[i].Copies, err = t.appendCopy(packs[i].Copies, key, value); err != nil {
					return err
				}
			}
		}
		return nil
	})
	return packs, err
}

// appendCopy decodes an entry, unless its pack has been dropped.
func (t *tx) appendCopy(copies []Copy, key, value []byte) ([]Copy, error) {
	value, err := unseal(key, value)
	if err != nil {
		return nil, err
	}
	found := Copy{Pack: pack.Name(key[keySize:])}
	info, err := t.pack(key[keySize:][:len(found.Pack)])
	if info.Size == 0 {
		return copies, err
	}
	found.Key = pack.Key{Kind: pack.Kind(key[0]), ID: merkle.ID(key[1:])}
	found.Offset, found.ChunksEnd = int64(binary.BigEndian.Uint32(key[len(key)-4:])), info.ChunksEnd
	r := varbuf.NewReader(value)
	found.ReadFields(&r)
	found.Data = append(found.Data, r.String(merkle.MaxNodeSize)...)
	if err := r.End(); err != nil {
		return nil, fmt.Errorf("%w: an entry %w", ErrDamaged, err)
	}
	return append(copies, found), nil
}

// FileNode returns the node of a file with the given SHA-256, or the zero ID.
func (x *Index) FileNode(sum merkle.ID) (id merkle.ID, err error) {
	err = x.view(func(t *tx) error {
		value := t.files.get(sum[:])
		if value == nil {
			return nil
		}
		value, err := unseal(sum[:], value)
		copy(id[:], value)
		return err
	})
	return id, err
}
