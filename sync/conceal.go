package sync

import (
	"mstore/internal/serve/conceal"
	"mstore/store"
)

// The client of a Server did not choose the store, and is told none of the server's paths.

func (p *peer) concealError(err error) error {
	if err == nil || !p.served {
		return err
	}
	return conceal.Error(p.repo.Location(), err)
}

func (p *peer) concealAll(texts []string) []string {
	if !p.served || len(texts) == 0 {
		return texts
	}
	filter := conceal.New(p.repo.Location())
	concealed := make([]string, len(texts))
	for i, text := range texts {
		concealed[i] = filter.Text(text)
	}
	return concealed
}

func (p *peer) concealVerdict(v *store.Verdict, err error) (*store.Verdict, error) {
	if err != nil || !p.served {
		return v, err
	}
	filter := conceal.New(p.repo.Location())
	for i := range v.Problems {
		v.Problems[i].Reason = filter.Text(v.Problems[i].Reason)
	}
	v.Notes = p.concealAll(v.Notes)
	return v, nil
}

func (p *peer) concealRemoved(removed *store.Removed, err error) (*store.Removed, error) {
	if err == nil {
		removed.Notes = p.concealAll(removed.Notes)
	}
	return removed, err
}
