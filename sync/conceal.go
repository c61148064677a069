package sync

import (
	"regexp"

	"mstore/store"
)

// conceal takes the location of a served store out of a text for the client.
// Paths in the store become relative to it.
func (p *peer) conceal(text string) string {
	if !p.served {
		return text
	}
	location := regexp.QuoteMeta(p.repo.Location())
	const start, end = `(^|[ "])`, `($|[\s":,;])` // a model's name may contain the location too
	for _, rule := range [][2]string{
		{start + location + `[/\\]`, "$1"},
		{` in ` + location + end, "$1"},
		{start + `(?:store )?` + location + end, "${1}the store$2"},
	} {
		text = regexp.MustCompile(rule[0]).ReplaceAllString(text, rule[1])
	}
	return text
}

func (p *peer) concealAll(texts []string) []string {
	for i, text := range texts {
		texts[i] = p.conceal(text)
	}
	return texts
}

func (p *peer) concealVerdict(v *store.Verdict, err error) (*store.Verdict, error) {
	if err == nil {
		for i := range v.Problems {
			v.Problems[i].Reason = p.conceal(v.Problems[i].Reason)
		}
		v.Notes = p.concealAll(v.Notes)
	}
	return v, err
}

// A concealed error has another text, and keeps its kind and hint.
type concealed struct {
	text  string
	cause error
}

func (c concealed) Error() string { return c.text }
func (c concealed) Unwrap() error { return c.cause }
