package gguf

import (
	"bytes"
	"encoding/binary"
	"errors"
	"strings"
	"testing"
)

func fileWithAbout() []byte {
	le := binary.LittleEndian
	text := func(b []byte, s string) []byte { return append(le.AppendUint64(b, uint64(len(s))), s...) }
	b := le.AppendUint64(le.AppendUint64(le.AppendUint32([]byte("GGUF"), 3), 0), 4)
	for _, pair := range [][2]string{{"general.architecture", "llama"}, {strings.Repeat("k", 5000), strings.Repeat("v", 5000)}, {"general.size_label", "135M"}} {
		b = text(le.AppendUint32(text(b, pair[0]), valueString), pair[1])
	}
	return le.AppendUint32(le.AppendUint32(text(b, "general.file_type"), valueUint32), 15)
}

func TestReadAbout(t *testing.T) {
	file := fileWithAbout()
	if got, err := ReadAbout(bytes.NewReader(file), int64(len(file))); err != nil || got != (About{"llama", "135M", "Q4_K_M"}) {
		t.Errorf("got %+v, %v", got, err)
	}
	if _, err := ReadAbout(bytes.NewReader(file), int64(len(file)-1)); !errors.Is(err, ErrTruncated) {
		t.Errorf("a short file: %v", err)
	}
}

func FuzzReadAbout(f *testing.F) {
	f.Add(fileWithAbout())
	f.Fuzz(func(t *testing.T, file []byte) {
		_, err := ReadAbout(bytes.NewReader(file), int64(len(file)))
		if err != nil && !errors.Is(err, ErrTruncated) && !errors.Is(err, ErrFormat) && !errors.Is(err, ErrUnsupported) {
			t.Errorf("an error of no kind: %v", err)
		}
	})
}
