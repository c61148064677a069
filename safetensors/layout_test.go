package safetensors_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"strings"
	"testing"

	"mstore/safetensors"
)

func FuzzLayoutAcceptsWhatHeaderDoes(f *testing.F) {
	for _, shape := range []string{"1", strings.Repeat("1,", 200) + "1", strings.Repeat("1,", 200) + "2", strings.Repeat("2,", 200) + "0"} {
		f.Add(`{"__metadata__":{"a":"b"},"w":["U8",[` + shape + `],[0,1]]}`)
	}
	f.Add(`{"__metadata__":{"a":1},"w":["U8",[1],[0,1]]}`)
	f.Fuzz(func(t *testing.T, text string) {
		file := bytes.NewReader(append(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text+"x"...))
		whole, wholeErr := safetensors.ReadHeader(file, file.Size())
		layout, err := safetensors.ReadLayout(file, file.Size())
		if (err == nil) != (wholeErr == nil) {
			t.Fatalf("got %v, want %v", err, wholeErr)
		}
		if err != nil {
			return
		}
		for i, want := range whole.Tensors {
			got := layout.Tensors[i]
			if got.Name != want.Name || got.Offset != want.Offset || min(len(got.Shape), 65) != min(len(want.Shape), 65) {
				t.Fatalf("got %v, want %v", got, want)
			}
		}
	})
}

func TestOversizedIndexIsRefusedUnread(t *testing.T) {
	if err := safetensors.WalkIndex(nil, 256<<20+1, nil); !errors.Is(err, safetensors.ErrFormat) {
		t.Errorf("got %v", err)
	}
}
