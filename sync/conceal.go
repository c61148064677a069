package sync

import (
	"mstore/internal/serve/conceal"
	"mstore/store"
)

// A concealer keeps the server's paths from the client of a Server, who did not choose the store.
type concealer struct {
	location string
	active   bool
}

func (c concealer) error(err error) error {
	if err == nil || !c.active {
		return err
	}
	return conceal.Error(c.location, err)
}

func (c concealer) texts(texts []string) []string {
	if !c.active || len(texts) == 0 {
		return texts
	}
	filter := conceal.New(c.location)
	concealed := make([]string, len(texts))
	for i, text := range texts {
		concealed[i] = filter.Text(text)
	}
	return concealed
}

func (c concealer) verdict(v *store.Verdict, err error) (*store.Verdict, error) {
	if err != nil || !c.active {
		return v, err
	}
	filter := conceal.New(c.location)
	for i := range v.Problems {
		v.Problems[i].Reason = filter.Text(v.Problems[i].Reason)
	}
	v.Notes = c.texts(v.Notes)
	return v, nil
}

func (c concealer) removed(removed *store.Removed, err error) (*store.Removed, error) {
	if err == nil {
		removed.Notes = c.texts(removed.Notes)
	}
	return removed, err
}
