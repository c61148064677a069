package repo

import (
	"context"
	"errors"
	"io/fs"

	"mstore/internal/lib/fault"
	"mstore/internal/repo/backend"
	"mstore/internal/repo/index"
	"mstore/internal/repo/pack"
	"mstore/internal/repo/parity"
)

// ParityOnFile is there for as long as new packs get parity.
const ParityOnFile = parity.Dir + "/on"

// ParityPath returns the name of a pack's parity file.
func ParityPath(name pack.Name) string { return parity.Dir + "/" + name.String() }

// ParityOn reports whether new packs get parity.
func (r *Repo) ParityOn(ctx context.Context) (bool, error) {
	_, err := r.backend.ReadAll(ctx, ParityOnFile)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// A healedPack is a backend that gives one pack as it was written, by its parity.
type healedPack struct {
	backend.Backend
	reader *parity.Reader
}

func (h healedPack) ReadAt(ctx context.Context, _ string, p []byte, offset int64) error {
	return h.reader.ReadAt(ctx, p, offset)
}

// healed opens a pack's parity. It reports false if there is none that can be used.
func (r *Repo) healed(ctx context.Context, name pack.Name) (healedPack, bool) {
	reader, ok := r.parityReaders.Get(name)
	if !ok {
		var err error
		reader, err = parity.Open(ctx, r.backend, name.Path(), ParityPath(name))
		if err != nil {
			return healedPack{}, false
		}
		r.parityReaders.Add(name, reader, 1)
	}
	return healedPack{r.backend, reader}, true
}

// AsDamage turns the error of reading a pack into ErrCorrupt where the pack's parity can take over: if
// the disk refuses a part, or if a damaged header passes for a later release's. Without parity the
// first may pass, and the second may be true. Any other error is returned as it is.
func (r *Repo) AsDamage(ctx context.Context, name pack.Name, err error) error {
	refused := parity.IsBadSector(err)
	if !refused && !errors.Is(err, fault.ErrTooNew) {
		return err
	}
	source, ok := r.healed(ctx, name)
	switch {
	case ok && refused:
		return fault.Errorf(fault.ErrCorrupt, "pack %s has a part that the disk cannot read: %s", name, err.Error())
	case ok && headerDiffers(ctx, r.backend, source, name):
		return fault.Errorf(fault.ErrCorrupt, "pack %s has a damaged header", name)
	}
	return err
}

func headerDiffers(ctx context.Context, stored, healed backend.Backend, name pack.Name) bool {
	got, _ := pack.ReadVersion(ctx, stored, name)
	want, err := pack.ReadVersion(ctx, healed, name)
	return err == nil && got != want
}

// ReadCopy returns the stored bytes of a copy, checked against their checksum. It uses buf if that is large enough.
// If the copy is damaged and parity has given the right bytes, err is nil, and healed says what was wrong.
func (r *Repo) ReadCopy(ctx context.Context, c *index.Copy, buf []byte) (data []byte, healed, err error) {
	data, err = pack.Read(ctx, r.backend, c.Pack, &c.Entry, buf)
	// One refusal may pass, and a copy that is marked as damaged stops gc until the next repair.
	if parity.IsBadSector(err) && errors.Is(r.AsDamage(ctx, c.Pack, err), fault.ErrCorrupt) {
		data, err = pack.Read(ctx, r.backend, c.Pack, &c.Entry, buf)
	}
	err = r.AsDamage(ctx, c.Pack, err)
	if !errors.Is(err, fault.ErrCorrupt) {
		return data, nil, err
	}
	source, ok := r.healed(ctx, c.Pack)
	if !ok {
		return data, nil, err
	}
	whole, failed := pack.Read(ctx, source, c.Pack, &c.Entry, nil)
	if failed != nil {
		return data, nil, err
	}
	return whole, err, nil
}

// HealedTable returns a pack's table as its parity has it, and whether there is one.
func (r *Repo) HealedTable(ctx context.Context, name pack.Name) (pack.Table, bool) {
	source, ok := r.healed(ctx, name)
	if !ok {
		return pack.Table{}, false
	}
	table, err := pack.ReadTable(ctx, source, name, source.reader.PackSize())
	return table, err == nil
}

// withParity is a backend for creating packs, each with its parity file.
type withParity struct{ backend.Backend }

func (b withParity) Create(ctx context.Context, path string) (backend.Upload, error) {
	name, _ := pack.ParseName(path[len(pack.Dir)+1:])
	packFile, err := b.Backend.Create(ctx, path)
	if err != nil {
		return nil, err
	}
	parityFile, err := b.Backend.Create(ctx, ParityPath(name))
	if err != nil {
		packFile.Abort()
		return nil, err
	}
	return &parityUpload{pack: packFile, parity: parityFile, encoder: parity.NewEncoder(parityFile, name.String())}, nil
}

// A parityUpload publishes the pack first. So parity without its pack is always left over, and gc may delete it.
type parityUpload struct {
	pack, parity backend.Upload
	encoder      *parity.Encoder // nil once it is closed
}

func (u *parityUpload) Write(p []byte) (int, error) {
	if _, err := u.encoder.Write(p); err != nil {
		return 0, err
	}
	return u.pack.Write(p)
}

func (u *parityUpload) Flush() error {
	if encoder := u.encoder; encoder != nil {
		u.encoder = nil
		if err := encoder.Close(); err != nil {
			return err
		}
	}
	return u.both(backend.Upload.Flush)
}

func (u *parityUpload) Publish() error {
	if err := u.Flush(); err != nil {
		return err
	}
	return u.both(backend.Upload.Publish)
}

func (u *parityUpload) both(step func(backend.Upload) error) error {
	if err := step(u.pack); err != nil {
		return err
	}
	// A gc may have seen the pack, and written the same parity first.
	if err := step(u.parity); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func (u *parityUpload) Abort() {
	u.pack.Abort()
	u.parity.Abort()
}
