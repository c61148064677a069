package container

import "mstore/safetensors"

// sniffScheme2 returns the format that scheme 2 tries on a file with these first bytes, or "".
func sniffScheme2(head []byte) string {
	if startsLikeSafetensors(head) {
		return formatSafetensors
	}
	return ""
}

// parseScheme2 looks again at the files in which scheme 1 found no tensors. It finds no damage.
func (f *fileGroup) parseScheme2() error {
	candidates := f.where(func(e *entry) bool { return e.scheme2Format != "" && len(e.file.Tensors) == 0 })
	if err := f.each(candidates, (*entry).readTrailed); err != nil {
		return err
	}
	assignSets(f.sorted)
	return nil
}

// readTrailed reads a safetensors file that has bytes after its last tensor.
func (e *entry) readTrailed(r *reader) {
	h, err := safetensors.ReadLeading(r, e.Size)
	if err != nil || len(h.Tensors) == 0 {
		return
	}
	last := h.Tensors[len(h.Tensors)-1]
	if last.Offset+last.Size == e.Size {
		return
	}
	e.setSafetensors(formatSafetensors, h, 0)
	if err := checkTensors(e.file.Tensors, e.Size); err != nil {
		e.plain(err.Error())
	}
}
