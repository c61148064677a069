package safetensors_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"mstore/safetensors"
)

func TestReadIndex(t *testing.T) {
	for text, want := range map[string][]string{
		`{"metadata":{"total_size":1e3},"weight_map":{"a":"2","b":"1","c":"2"}}`: {"1", "2"},
		"\ufeff{\r\n\"weight_map\": {\r\n\"a\": \"1\"\r\n}\r\n}\r\n":             {"1"},
		`{"weight_map":{"a":"1","a":"2"}}`:                                       {"2"},
		`{"weight_map":{}}`:                                                      {},
	} {
		if index, err := safetensors.ReadIndex(strings.NewReader(text)); err != nil {
			t.Errorf("%q: %v", text, err)
		} else if got := index.Shards(); !slices.Equal(got, want) {
			t.Errorf("%q: shards %q, want %q", text, got, want)
		}
	}
	for _, text := range []string{"", "\ufeff", "{}", "[]", `{"weight_map":null}`, `{"weight_map":{"a":1}}`, `{"weight_map":{"a":"1"}`, `{"weight_map":{}}x`} {
		if _, err := safetensors.ReadIndex(strings.NewReader(text)); !errors.Is(err, safetensors.ErrFormat) {
			t.Errorf("%q: got %v, want ErrFormat", text, err)
		}
	}
}

func FuzzReadIndex(f *testing.F) {
	f.Add(`{"metadata":{"total_size":8},"weight_map":{"a":"1","b":"2"}}`)
	f.Fuzz(func(t *testing.T, text string) {
		index, err := safetensors.ReadIndex(strings.NewReader(text))
		if err != nil && !errors.Is(err, safetensors.ErrFormat) {
			t.Fatalf("unclassified error: %v", err)
		}
		if err == nil && index.WeightMap == nil {
			t.Fatal("accepted an index without a weight map")
		}
	})
}
