package parity

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"

	"mstore/internal/lib/fault"
	"mstore/internal/repo/backend"
)

const (
	packName   = "00112233445566778899aabbccddeeff"
	packPath   = "packs/" + packName
	parityPath = Dir + "/" + packName
	run        = 64 << 10
)

// A disk holds a pack and its parity file, and may fail to read one range of one of them.
type disk struct {
	backend.Backend
	pack, parity     []byte
	badFile          string
	badStart, badEnd int
	badErr           error
	packBytesRead    int
}

func (d *disk) ReadAt(_ context.Context, name string, p []byte, offset int64) error {
	data := d.parity
	if name != parityPath {
		data = d.pack
		d.packBytesRead += len(p)
	}
	start, end := int(offset), int(offset)+len(p)
	switch {
	case name == d.badFile && start < d.badEnd && end > d.badStart:
		return &fs.PathError{Op: "read", Path: name, Err: d.badErr}
	case end > len(data):
		return io.ErrUnexpectedEOF
	}
	copy(p, data[start:])
	return nil
}

func randomBytes(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(data)
	return data
}

func encode(t testing.TB, pack []byte, writeSize int) []byte {
	t.Helper()
	var out bytes.Buffer
	e := NewEncoder(&out, packName)
	for piece := range slices.Chunk(pack, writeSize) {
		if _, err := e.Write(piece); err != nil {
			t.Fatal(err)
		}
	}
	if err := e.Close(); err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

// A sample is a sound pack with its parity file.
type sample struct{ pack, parity []byte }

func newSample(t testing.TB, size int) sample {
	pack := randomBytes(size)
	return sample{pack, encode(t, pack, 300_001)}
}

func (s sample) disk() *disk { return &disk{pack: bytes.Clone(s.pack), parity: bytes.Clone(s.parity)} }

func (s sample) read(t *testing.T, d *disk, start, end int) error {
	t.Helper()
	r, err := Open(t.Context(), d, packPath, parityPath)
	if err != nil {
		return err
	}
	got := make([]byte, end-start)
	if err := r.ReadAt(t.Context(), got, int64(start)); err != nil {
		return err
	}
	if r.PackSize() != int64(len(s.pack)) || !bytes.Equal(got, s.pack[start:end]) {
		t.Fatalf("wrong bytes from %d to %d of a pack of %d, and no error", start, end, len(s.pack))
	}
	return nil
}

func (s sample) wantHealed(t *testing.T, d *disk, damage string) {
	t.Helper()
	if err := s.read(t, d, 0, len(s.pack)); err != nil {
		t.Fatalf("pack of %d bytes, %s: %v", len(s.pack), damage, err)
	}
}

func check(t *testing.T, d *disk) error {
	r, err := Open(t.Context(), d, packPath, parityPath)
	if err != nil {
		return err
	}
	return r.Check(t.Context())
}

func invert(data []byte) {
	for i := range data {
		data[i] ^= 0xff
	}
}

func flip(data []byte, bit int) { data[bit/8] ^= 1 << (bit % 8) }

func TestParityTakesAtMostThreePercent(t *testing.T) {
	for size := int64(1); size < 120<<20; size += 1 + size/5000 {
		if got := fileSize(size); size >= 24<<10 && got*100 > size*3 {
			t.Fatalf("a pack of %d bytes has %d of parity", size, got)
		}
		if l := layoutOf(size, stripeCount(size)-1); l.dataRows > maxDataRows || l.cellSize > maxCellSize || l.rowSize() > maxRowSize {
			t.Fatalf("a pack of %d bytes ends in %+v", size, l)
		}
	}
}

func TestSoundPacksOfEveryShapeReadBack(t *testing.T) {
	for _, size := range []int{0, 1, 16, 1000, tinyStripeSize - 1, tinyStripeSize, 1 << 20, stripeSize - 1, stripeSize, stripeSize + 1} {
		s := newSample(t, size)
		s.wantHealed(t, s.disk(), "no damage")
		if err := check(t, s.disk()); err != nil || int64(len(s.parity)) != fileSize(int64(size)) {
			t.Errorf("pack of %d bytes: parity of %d, %v", size, len(s.parity), err)
		}
		if !bytes.Equal(s.parity, encode(t, s.pack, 4097)) {
			t.Errorf("pack of %d bytes: the parity depends on the size of the writes", size)
		}
	}
}

func TestFullPackHealsAnyRun(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for _, size := range []int{8 << 20, 2*stripeSize + 100} {
		s := newSample(t, size)
		for _, start := range []int{0, maxCellSize - 1, stripeSize - run/2, size - run, random.IntN(size - run)} {
			d := s.disk()
			invert(d.pack[start:][:run])
			s.wantHealed(t, d, fmt.Sprint("inverted from ", start))

			d.badFile, d.badStart, d.badEnd, d.badErr = packPath, start, start+run, syscall.EIO
			s.wantHealed(t, d, fmt.Sprint("unreadable from ", start))
		}
		for _, cut := range []int{1, run} {
			d := s.disk()
			d.pack = d.pack[:size-cut]
			s.wantHealed(t, d, fmt.Sprint("cut by ", cut))
		}
	}
}

// The worst place for flipped bits is one column. Each case says how many fall into each of its cells.
func TestEightFlippedBitsHealEvenInOneColumn(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	for _, size := range []int{tinyStripeSize, 1 << 20, 8 << 20} {
		s := newSample(t, size)
		l := layoutOf(int64(size), stripeCount(int64(size))-1)
		for _, counts := range [][]int{{1, 1, 1, 1, 1, 1, 1, 1}, {2, 2, 2, 2}, {2, 2, 2, 1, 1}, {3, 2, 1, 1, 1}, {4, 1, 1, 1, 1}, {8}} {
			d := s.disk()
			for i, row := range random.Perm(l.dataRows - 1)[:len(counts)] {
				cell := l.cell(d.pack[l.index*stripeSize:], row*l.columns)
				for _, bit := range random.Perm(8 * l.cellSize)[:counts[i]] {
					flip(cell, bit)
				}
			}
			s.wantHealed(t, d, fmt.Sprint("flips ", counts))
		}
	}
}

func TestThreeBitsThatLookLikeOneHeal(t *testing.T) {
	s := newSample(t, shortStripeRows*maxCellSize)
	// Find four bits that leave a cell's checksum as it is.
	changes, bitOf := make([]uint32, 8*maxCellSize), map[uint32]int{}
	cell := make([]byte, maxCellSize)
	zero := checksum(cell)
	for bit := range changes {
		flip(cell, bit)
		changes[bit] = checksum(cell) ^ zero
		bitOf[changes[bit]] = bit
		flip(cell, bit)
	}
	var bits []int
	for a := 1; bits == nil; a++ {
		for b := a + 1; b < len(changes) && bits == nil; b++ {
			if _, ok := bitOf[changes[0]^changes[a]^changes[b]]; ok {
				bits = []int{0, a, b}
			}
		}
	}
	for misleading := range 6 {
		d := s.disk()
		for row := range 6 {
			flips := []int{row}
			if row == misleading {
				flips = bits
			}
			for _, bit := range flips {
				flip(d.pack[row*maxCellSize:], bit)
			}
		}
		s.wantHealed(t, d, fmt.Sprint("misleading flips in row ", misleading))
	}
}

func TestTinyPackHealsThreeFlippedBits(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 3))
	for range 500 {
		s := newSample(t, 16+random.IntN(1<<random.IntN(15)))
		d := s.disk()
		for range 3 {
			flip(d.pack, random.IntN(8*len(d.pack)))
		}
		s.wantHealed(t, d, "three flips")
	}
}

func TestDamageBeyondHealingCostsOnlyItself(t *testing.T) {
	s := newSample(t, 8<<20)
	const start, end = 100 * maxCellSize, 200 * maxCellSize
	d := s.disk()
	invert(d.pack[start:end])
	flip(d.pack, 8*stripeSize)
	if err := s.read(t, d, start-1, start+1); !errors.Is(err, fault.ErrCorrupt) {
		t.Errorf("reading the damage: %v", err)
	}
	if d.packBytesRead != stripeSize {
		t.Errorf("read %d bytes of the pack for one stripe", d.packBytesRead)
	}
	if err := errors.Join(s.read(t, d, 0, start), s.read(t, d, end, len(s.pack))); err != nil {
		t.Errorf("reading around the damage: %v", err)
	}
}

func TestBadSectorInTheParityFileIsFoundAndSurvived(t *testing.T) {
	s := newSample(t, 1<<20)
	for start := 0; start < len(s.parity); start += sectorSize {
		end := min(start+sectorSize, len(s.parity))
		inverted, unreadable := s.disk(), s.disk()
		invert(inverted.parity[start:end])
		unreadable.badFile, unreadable.badStart, unreadable.badEnd, unreadable.badErr = parityPath, start, end, syscall.EIO
		for _, d := range []*disk{inverted, unreadable} {
			if err := check(t, d); !errors.Is(err, fault.ErrCorrupt) {
				t.Errorf("check with a bad sector at %d: %v", start, err)
			}
			invert(d.pack[:sectorSize])
			s.wantHealed(t, d, fmt.Sprint("bad parity sector at ", start))
		}
	}
}

func TestCheckFindsEveryChange(t *testing.T) {
	s := newSample(t, 1000)
	files := [][]byte{append(bytes.Clone(s.parity), 0)}
	for bit := range 8 * len(s.parity) {
		changed := bytes.Clone(s.parity)
		flip(changed, bit)
		files = append(files, changed, s.parity[:bit/8])
	}
	for _, file := range files {
		if err := check(t, &disk{parity: file}); !errors.Is(err, fault.ErrCorrupt) {
			t.Fatalf("%x: %v", file, err)
		}
	}
}

func TestErrorsAreToldApart(t *testing.T) {
	s := newSample(t, 1000)
	withHeader := func(version byte, packSize uint32) *disk {
		fields := binary.LittleEndian.AppendUint32(append([]byte(magic), version), packSize)
		return &disk{parity: binary.LittleEndian.AppendUint32(fields, headerChecksum(packName, fields))}
	}
	denied := s.disk()
	denied.badFile, denied.badEnd, denied.badErr = packPath, 1, fs.ErrPermission
	_, otherPack := Open(t.Context(), s.disk(), "packs/other", parityPath)
	_, missing := Open(t.Context(), backend.NewFolder(t.TempDir()), packPath, parityPath)
	for name, c := range map[string]struct{ got, want error }{
		"later version":  {check(t, withHeader(version+1, 0)), fault.ErrTooNew},
		"huge pack":      {check(t, withHeader(version, maxPackSize+1)), fault.ErrCorrupt},
		"another's file": {otherPack, fault.ErrCorrupt},
		"no file":        {missing, fs.ErrNotExist},
		"denied":         {s.read(t, denied, 0, 1), fs.ErrPermission},
		"past the end":   {s.read(t, s.disk(), 999, 1001), io.ErrUnexpectedEOF},
	} {
		if !errors.Is(c.got, c.want) {
			t.Errorf("%s: got %v, want %v", name, c.got, c.want)
		}
	}
}

func TestFrozenVectors(t *testing.T) {
	const tiny = "4d5350415254590110000000c2a2e383a1061c5e800d99014e19435e074196ac6266101966a62d0a4d5350415254590110000000c2a2e383"
	if got := hex.EncodeToString(encode(t, []byte("sixteen bytes..."), 5)); got != tiny {
		t.Errorf("tiny: got %s", got)
	}
	for size, want := range map[int]string{
		1 << 20: "69b7ad8f97b9ca4838979cf7a1f2057995efdd5eeaf347d90943f63559310d6e",
		8 << 20: "804af57db16145bbbc57022e0ca3eaad4db61ed987a55bbf98a142de79a4e5ee",
	} {
		if got := fmt.Sprintf("%x", sha256.Sum256(newSample(t, size).parity)); got != want {
			t.Errorf("%d bytes: got %s", size, got)
		}
	}
}

func FuzzReader(f *testing.F) {
	for _, size := range []int{16, 1000} {
		s := newSample(f, size)
		f.Add(s.pack, s.parity)
	}
	f.Fuzz(func(t *testing.T, pack, parity []byte) {
		r, err := Open(t.Context(), &disk{pack: pack, parity: parity}, packPath, parityPath)
		if err == nil {
			err = errors.Join(r.ReadAt(t.Context(), make([]byte, min(r.PackSize(), 1<<20)), 0), r.Check(t.Context()))
		}
		if err != nil && !errors.Is(err, fault.ErrCorrupt) && !errors.Is(err, fault.ErrTooNew) {
			t.Fatal(err)
		}
	})
}

func BenchmarkEncoder(b *testing.B) {
	const packSize, writeSize = 32 << 20, 512 << 10
	piece := randomBytes(writeSize)
	b.SetBytes(packSize)
	b.ReportAllocs()
	for b.Loop() {
		e := NewEncoder(io.Discard, packName)
		for range packSize / writeSize {
			_, _ = e.Write(piece)
		}
		if err := e.Close(); err != nil {
			b.Fatal(err)
		}
	}
}
