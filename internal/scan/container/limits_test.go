package container

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"mstore/merkle"
	"mstore/safetensors"
)

func TestListShardsAgreesWithReadIndex(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	shards := []string{"a", "./a", "b", "x/../c", "/abs", "", `\u0062`}
	for range 2000 {
		var maps []string
		for range 1 + rng.IntN(2) {
			var entries []string
			for range rng.IntN(12) {
				entries = append(entries, fmt.Sprintf(`"t%d":"%s"`, rng.IntN(5), shards[rng.IntN(len(shards))]))
			}
			maps = append(maps, `"weight_map":{`+strings.Join(entries, ",")+"}")
		}
		text := "{" + strings.Join(maps, ",") + "}"
		whole, err := safetensors.ReadIndex(strings.NewReader(text))
		if err != nil {
			t.Fatal(err)
		}
		var want []string
		for _, name := range whole.Shards() {
			want = append(want, shardPath("dir/", name))
		}
		got, _, err := listShards(&reader{ctx: t.Context(), r: strings.NewReader(text), size: int64(len(text))}, "dir/", nil)
		slices.Sort(got)
		slices.Sort(want)
		if err != nil || !slices.Equal(got, slices.Compact(want)) {
			t.Fatalf("%s: got %q and %v, want %q", text, got, err, want)
		}
	}
}

func TestLargeIndexesAndHeadersTakeLittleMemory(t *testing.T) {
	const size = 16 << 20
	var pairs strings.Builder
	for i := 0; pairs.Len() < size; i++ {
		fmt.Fprintf(&pairs, `"model.layers.%d.weight":"a.safetensors",`, i)
	}
	index := func(text string) folder {
		return folder{"a.safetensors": safe("w"), "m.safetensors.index.json": text + `"w":"a.safetensors"}}`}
	}
	header := func(text string) folder {
		return folder{"m.safetensors": withHeader(text+`"w":["U8",[1],[0,1]]}`, "x")}
	}
	for name, c := range map[string]struct {
		files folder
		most  uint64
	}{
		"entries":     {index(`{"weight_map":{` + pairs.String()), size / 8},
		"white space": {index(`{"weight_map":{` + strings.Repeat(" ", size)), size * 7 / 4},
		"one string":  {index(`{"x":"` + strings.Repeat("x", size) + `","weight_map":{`), size * 7 / 4},
		"metadata":    {header(`{"__metadata__":{` + pairs.String() + `"a":"b"},`), size / 8},
		"shape":       {header(`{"w":["U8",[` + strings.Repeat("1,", size/16) + `1],[0,1]],`), size / 8},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		report := c.files.inspect(t, nil)
		runtime.ReadMemStats(&after)
		if used := after.TotalAlloc - before.TotalAlloc; used > c.most {
			t.Errorf("%s: allocated %d bytes, want at most %d", name, used, c.most)
		}
		if report.Files[0].Set != "m" || report.Damage != nil {
			t.Errorf("%s: the set is %q, with the damage %v", name, report.Files[0].Set, report.Damage)
		}
	}
}

func TestIndexOfCountlessShards(t *testing.T) {
	shards := []string{}
	for i := range 2 * maxAbsentShards {
		shards = append(shards, fmt.Sprint("gone", i))
	}
	report := folder{"a.safetensors": safe("w"), "m.safetensors.index.json": indexOf(append(shards, "a.safetensors")...)}.inspect(t, nil)
	if report.Files[0].Set != "m" || len(report.Damage) != 1 || !strings.Contains(report.Damage[0].Cause, "at least 10000 shards") {
		t.Errorf("the set is %q, with the damage %v", report.Files[0].Set, report.Damage)
	}
}

// watchedFile counts the files that are open and have been read beyond smallParse.
type watchedFile struct {
	memoryFile
	large *largeFiles
}

type largeFiles struct {
	sync.Mutex
	open map[*watchedFile]bool
	most int
}

func (f *watchedFile) ReadAt(p []byte, off int64) (int, error) {
	runtime.Gosched()
	f.large.Lock()
	defer f.large.Unlock()
	if off > smallParse {
		f.large.open[f] = true
		f.large.most = max(f.large.most, len(f.large.open))
	}
	return f.memoryFile.ReadAt(p, off)
}

func (f *watchedFile) Close() error {
	f.large.Lock()
	defer f.large.Unlock()
	delete(f.large.open, f)
	return nil
}

func TestLargeHeadersAreParsedOneAtATime(t *testing.T) {
	data := withHeader(`{"__metadata__":{`+strings.Repeat(`"some key":"and its value",`, smallParse/16)+`"a":"b"}}`, "")
	large := &largeFiles{open: map[*watchedFile]bool{}}
	var inputs []Input
	for i := range maxOpen {
		open := func() (ReaderAtCloser, error) { return &watchedFile{memoryFile{strings.NewReader(data)}, large}, nil }
		inputs = append(inputs, Input{Path: fmt.Sprint(i), Size: int64(len(data)), Open: open})
	}
	if _, err := Inspect(t.Context(), inputs, merkle.NewestScheme, nil); err != nil || large.most != 1 {
		t.Errorf("%d at once; error: %v", large.most, err)
	}
}
