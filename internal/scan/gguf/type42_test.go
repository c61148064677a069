package gguf

import (
	"errors"
	"strings"
	"testing"
)

func TestOtherType42IsNamedAndIsNoDamage(t *testing.T) {
	two := func(apart uint64) []any { return []any{tensor("a", 42, 0, 4096), tensor("b", 42, apart, 4096)} }
	for name, c := range map[string]struct {
		file testFile
		want error
	}{
		"the fork's":            {testFile{tensors: two(1088), data: 2 * 1088}, ErrUnsupported},
		"the fork's, alone":     {testFile{tensors: two(0)[:1], data: 1088}, ErrUnsupported},
		"the fork's, cut short": {testFile{tensors: two(1088), data: 2000}, ErrFormat},
		"ggml's":                {testFile{tensors: two(1152), data: 2 * 1152}, nil},
		"ggml's, cut short":     {testFile{tensors: two(1152), data: 1152 + 1088}, ErrTruncated},
	} {
		_, err := read(c.file.bytes())
		if !errors.Is(err, c.want) || errors.Is(err, ErrUnsupported) && !strings.Contains(err.Error(), "type 42") {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}
