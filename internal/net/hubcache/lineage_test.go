package hubcache

import (
	"slices"
	"strings"
	"testing"
)

var cards = map[string][]string{
	"---\nlicense: mit\nbase_model: org/a\n---\nbase_model: other\n": {"org/a"},
	"\ufeff---\r\nbase_model:\r\n- org/a\r\n- org/b\r\n---\r\n":      {"org/a", "org/b"},
	"# Title\nbase_model: org/a\n":                                   nil,
	"---\nbase_model: [\n---\n":                                      nil,
}

func TestBasesInCard(t *testing.T) {
	for card, want := range cards {
		if got := basesInCard([]byte(card)); !slices.Equal(got, want) {
			t.Errorf("%q names %q, not %q", card, got, want)
		}
	}
}

func FuzzBasesInCard(f *testing.F) {
	for card := range cards {
		f.Add([]byte(card))
	}
	f.Fuzz(func(t *testing.T, card []byte) {
		if len(basesInCard(card)) > len(card) {
			t.Error("there are more names than bytes")
		}
	})
}

func TestBasesComeFirst(t *testing.T) {
	var got []string
	for _, m := range basesFirst([]Model{
		{Repo: "a/q", quantised: true},
		{Repo: "a/smol-instruct"},
		{Repo: "a/x", Bases: []string{"absent", "a/smol-instruct"}},
		{Repo: "a/looped-one", Bases: []string{"a/looped-two"}},
		{Repo: "a/looped-two", Bases: []string{"a/looped-one"}},
		{Repo: "b/llama-chat-hf"},
		{Repo: "longer-org/llama"},
	}) {
		got = append(got, m.Repo)
	}
	const want = "a/smol-instruct a/x longer-org/llama a/looped-two a/looped-one b/llama-chat-hf a/q"
	if strings.Join(got, " ") != want {
		t.Errorf("the order is %v", got)
	}
}
