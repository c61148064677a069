package missing

import (
	"fmt"
	"path"
	"regexp"
	"strconv"
	"strings"
)

// shardName splits a file's name around the last "00002-of-00004" in it.
var shardName = regexp.MustCompile(`^(.*[-_.])([0-9]{1,6})-of-([0-9]{1,6})([^0-9].*)?$`)

// A series is the files whose names differ only in the number of the shard.
type series struct {
	before, after string // the path on both sides of that number
	digits, total int
}

func parseShard(name string) (s series, number int, ok bool) {
	dir, base := path.Split(name)
	m := shardName.FindStringSubmatch(base)
	if m == nil {
		return s, 0, false
	}
	number, _ = strconv.Atoi(m[2]) // the pattern allows only small numbers
	total, _ := strconv.Atoi(m[3])
	s = series{before: dir + m[1], after: "-of-" + m[3] + m[4], total: total}
	if m[3][0] == '0' {
		s.digits = len(m[2])
	}
	return s, number, true
}

func (s series) name(number int) string {
	return fmt.Sprintf("%s%0*d%s", s.before, s.digits, number, s.after)
}

// indexKey is the same for shards and the index that would list them: the folder, and the weights' extension.
func indexKey(name, ext string) string { return path.Dir(name) + "/*" + ext }

// indexed returns the indexKey of each index that is there.
func (f *finder) indexed() map[string]bool {
	keys := map[string]bool{}
	for _, name := range f.Seen {
		stem, _, isIndex := strings.Cut(path.Base(name), ".index.")
		if !isIndex || path.Ext(name) != ".json" {
			continue
		}
		for part := range strings.SplitSeq(stem, ".") {
			keys[indexKey(name, "."+part)] = true
		}
	}
	return keys
}

// checkShards finds gaps in numbered files, and shards that no loader can use without their index.
func (f *finder) checkShards() {
	numbers, indexed := map[series]map[int]bool{}, f.indexed()
	for _, name := range f.Seen {
		if s, number, ok := parseShard(name); ok {
			if numbers[s] == nil {
				numbers[s] = map[int]bool{}
			}
			numbers[s][number] = true
		}
	}
	for _, file := range f.Files {
		s, _, ok := parseShard(file.Path)
		have := numbers[s]
		if !ok || have == nil || s.total < 2 || isStandIn(file.Path) {
			continue
		}
		delete(numbers, s)
		ext := path.Ext(file.Path)
		if indexed[indexKey(file.Path, ext)] {
			continue // the index says which shards there are, and a missing one is damage
		}
		if len(have) < s.total {
			f.report("%q is missing: the folder has %d of its %d shards", s.name(s.firstAbsent(have)), len(have), s.total)
		} else if file.HasTensors && (ext == ".safetensors" || ext == ".bin") {
			f.report("%q and the other shards have no .index.json beside them, which most loaders need", file.Path)
		}
	}
}

// firstAbsent counts from 1, as models do, or from 0, as TensorFlow and data sets do.
func (s series) firstAbsent(have map[int]bool) int {
	number := 1
	if strings.HasSuffix(s.before, ".data-") || strings.HasSuffix(s.after, ".parquet") || strings.HasSuffix(s.after, ".arrow") {
		number = 0
	}
	for have[number] {
		number++
	}
	return number
}
