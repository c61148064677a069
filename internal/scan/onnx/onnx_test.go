package onnx

import (
	"encoding/binary"
	"errors"
	"slices"
	"strings"
	"testing"
)

// nest wraps content in the fields with these numbers, outermost first.
func nest(content string, numbers ...uint64) string {
	for _, number := range slices.Backward(numbers) {
		content = string(binary.AppendUvarint(binary.AppendUvarint(nil, number<<3|wireBytes), uint64(len(content)))) + content
	}
	return content
}

func external(pairs ...string) (s string) {
	for pair := range slices.Chunk(pairs, 2) {
		s += nest(nest(pair[0], pairKey)+nest(pair[1], pairValue), tensorExternalData)
	}
	return s + "\x70\x01"
}

func dataFiles(s string) ([]DataFile, error) { return DataFiles(strings.NewReader(s), int64(len(s))) }

func TestDataFilesAreFoundWhereverTensorsLie(t *testing.T) {
	for name, path := range map[string][]uint64{
		"initializer":        {7, 5},
		"sparse initializer": {7, 15, 2},
		"constant":           {7, 1, 5, 5},
		"list of constants":  {7, 1, 5, 10},
		"subgraph":           {7, 1, 5, 6, 1, 5, 11, 5},
		"function":           {25, 7, 5, 22, 1},
		"training":           {20, 2, 5},
	} {
		text := "\x08\x08" + nest(external("location", "w.data", "offset", "100", "length", "28"), path...) + nest(external("location", "w.data"), 7, 5)
		got, err := dataFiles(text)
		if err != nil || !slices.Equal(got, []DataFile{{"w.data", 128}}) {
			t.Errorf("%s: got %v and %v", name, got, err)
		}
	}
	inline := strings.TrimSuffix(external("location", "stale"), "\x70\x01")
	if got, err := dataFiles(nest(inline, 7, 5)); got != nil || err != nil {
		t.Errorf("a tensor that is not marked as external: got %v and %v", got, err)
	}
}

type countingReader struct {
	*strings.Reader
	bytes int
}

func (r *countingReader) ReadAt(p []byte, offset int64) (int, error) {
	r.bytes += len(p)
	return r.Reader.ReadAt(p, offset)
}

func TestRawDataIsNotRead(t *testing.T) {
	text := nest(nest(strings.Repeat("x", 4<<20), 5, 9)+nest(external("location", "a"), 5), 7)
	r := &countingReader{Reader: strings.NewReader(text)}
	got, err := DataFiles(r, r.Size())
	if err != nil || len(got) != 1 || r.bytes > 64<<10 {
		t.Errorf("got %v and %v after reading %d bytes", got, err, r.bytes)
	}
}

func TestBadModels(t *testing.T) {
	for text, want := range map[string]error{
		nest(external("location", "a"), 7, 5)[:9]: ErrTruncated,
		"\x00":                           ErrFormat,
		nest("\x2a\x7f", 7) + "\x08\x08": ErrFormat,
		nest(nest("", slices.Repeat([]uint64{1, 5, 6}, maxDepth)...), 7): ErrLimit,
		nest(external("location", strings.Repeat("a", maxText+1)), 7, 5): ErrLimit,
	} {
		if _, err := dataFiles(text); !errors.Is(err, want) {
			t.Errorf("%.20q: got %v, want %v", text, err, want)
		}
	}
}

func FuzzDataFiles(f *testing.F) {
	f.Add(nest(external("location", "a", "offset", "1", "length", "2"), 7, 1, 5, 6, 5))
	f.Fuzz(func(t *testing.T, text string) {
		files, err := dataFiles(text)
		if err != nil && !errors.Is(err, ErrFormat) && !errors.Is(err, ErrTruncated) && !errors.Is(err, ErrLimit) {
			t.Fatalf("unclassified error: %v", err)
		}
		for _, file := range files {
			if file.MinSize < 0 || !strings.Contains(text, file.Location) {
				t.Fatalf("made up %+v", file)
			}
		}
	})
}
