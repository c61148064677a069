package missing

import (
	"errors"
	"path"
	"strings"

	"mstore/internal/scan/onnx"
)

// maxRemoteONNX is the largest remote model that is walked. Larger ones hold their
// own weights, and stepping over those would take a request for each tensor.
const maxRemoteONNX = 16 << 20

// checkONNX looks for the files that a model keeps its weights in.
func (f *finder) checkONNX(file File) {
	if !strings.EqualFold(path.Ext(file.Path), ".onnx") || file.Remote && file.Size > maxRemoteONNX {
		return
	}
	r, err := file.Open()
	if err != nil {
		return
	}
	defer r.Close()
	needed, err := onnx.DataFiles(r, file.Size)
	if errors.Is(err, onnx.ErrTruncated) {
		f.report("%q is cut short, or is no ONNX model: download or copy it again", file.Path)
	} else if errors.Is(err, onnx.ErrLimit) {
		f.report("%q was not checked for missing data files: %v", file.Path, err)
	}
	for _, data := range needed {
		name := strings.ReplaceAll(data.Location, `\`, "/")
		if !path.IsAbs(name) {
			name = path.Join(path.Dir(file.Path), name)
		}
		size, taken := f.sizes[name]
		switch {
		case f.Lone:
			f.report("%q keeps weights in %.300q, which is not taken with it: name their folder instead", file.Path, name)
		case !f.present[name]:
			f.report("%q keeps weights in %.300q, which is not in the folder", file.Path, name)
		case taken && size < data.MinSize:
			f.report("%q is cut short: it has %d bytes, and %q needs %d", name, size, file.Path, data.MinSize)
		}
	}
}
