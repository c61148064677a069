package container

import (
	"errors"
	"fmt"
	"path"
	"slices"

	"mstore/internal/scan/array"
	"mstore/internal/scan/flax"
	"mstore/internal/scan/npy"
	"mstore/internal/scan/onnx"
	"mstore/internal/scan/tarball"
	"mstore/safetensors"
)

// The formats that scheme 2 adds.
const (
	formatNPY  = "npy"
	formatNPZ  = "npz"
	formatTar  = "tar"
	formatONNX = "onnx"
	formatFlax = "flax"
)

func isScheme2Format(format string) bool {
	return slices.Contains([]string{formatNPY, formatNPZ, formatTar, formatONNX, formatFlax}, format)
}

// sniffScheme2 returns the format that scheme 2 tries on a file with these first bytes, or "".
func sniffScheme2(head []byte) string {
	switch {
	case startsLikeSafetensors(head):
		return formatSafetensors
	case npy.HasMagic(head):
		return formatNPY
	case npy.HasArchiveMagic(head):
		return formatNPZ
	case onnx.HasMagic(head):
		return formatONNX
	case flax.HasMagic(head):
		return formatFlax
	case tarball.HasMagic(head):
		return formatTar
	}
	return ""
}

// parseScheme2 looks again at the files in which scheme 1 found no tensors. It finds no damage.
func (g *fileGroup) parseScheme2() error {
	candidates := g.where(func(e *entry) bool {
		switch {
		case e.scheme2Format == "", len(e.file.Tensors) > 0, e.scheme2Format == formatTar && g.inTar:
			return false
		}
		return e.damage == nil || e.scheme2Format == formatSafetensors
	})
	if len(candidates) == 0 {
		return nil
	}
	if err := g.each(candidates, (*entry).readScheme2); err != nil {
		return err
	}
	for _, e := range candidates {
		e.placeExternal(g.byPath)
	}
	assignSets(g.sorted)
	return nil
}

var errNoTensors = errors.New("mstore finds no tensors in it")

func (e *entry) readScheme2(r *reader) {
	var found File
	var err error
	switch e.scheme2Format {
	case formatSafetensors:
		found, err = readTrailed(r)
	case formatNPY:
		found, err = e.readNPY(r)
	case formatNPZ:
		found, err = readNPZ(r)
	case formatONNX:
		found, err = e.readONNX(r)
	case formatFlax:
		found, err = readFlax(r)
	case formatTar:
		found, err = readTar(r)
	}
	if err == nil && len(found.Tensors) == 0 {
		err = errNoTensors
	}
	if err == nil {
		err = checkTensors(found.Tensors, e.Size)
	}
	if err != nil {
		e.explainUnparsed(err)
		return
	}
	found.Format = e.scheme2Format
	e.file = found
}

// readTrailed reads a safetensors file that has bytes after its last tensor.
func readTrailed(r *reader) (File, error) {
	h, err := safetensors.ReadLeading(r, r.size)
	if err != nil || len(h.Tensors) == 0 {
		return File{}, err
	}
	if last := h.Tensors[len(h.Tensors)-1]; last.Offset+last.Size == r.size {
		return File{}, nil // scheme 1 had another reason to turn it down
	}
	return File{Tensors: safetensorsTensors(h, 0)}, nil
}

func (e *entry) readNPY(r *reader) (File, error) {
	t, err := npy.Read(r, r.size)
	t.Name = withoutExtension(path.Base(e.Path))
	return fileOf([]array.Tensor{t}), err
}

func readNPZ(r *reader) (File, error) {
	archive, err := npy.ReadArchive(r, r.size)
	file := fileOf(archive.Tensors)
	if archive.Compressed == 0 {
		return file, err
	}
	if len(archive.Tensors) == 0 {
		return File{}, npy.ErrCompressed
	}
	file.Note = fmt.Sprintf("%d of its entries are compressed, and get no deltas: %s", archive.Compressed, saveUncompressed)
	return file, nil
}

func readFlax(r *reader) (File, error) {
	tensors, err := flax.Read(r, r.size)
	return fileOf(tensors), err
}

func fileOf(tensors []array.Tensor) (file File) {
	for _, t := range tensors {
		file.Tensors = append(file.Tensors, tensorOf(t))
	}
	return file
}

func tensorOf(t array.Tensor) Tensor {
	return Tensor{Names: []string{t.Name}, DType: t.DType, Shape: t.Shape, Offset: t.Offset, Size: t.Size}
}
