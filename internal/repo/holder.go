package repo

// A Holder keeps a Repo inside store.Store, which embeds it. The internal packages
// and package sync reach the Repo through it, and it adds nothing to the public API.
type Holder struct{ repo *Repo }

func (h *Holder) self() *Holder { return h }

// Of returns the Repo inside a store.
func Of(store interface{ self() *Holder }) *Repo { return store.self().repo }

// As returns a new S, which is store.Store, around r.
func As[S any, P interface {
	*S
	self() *Holder
}](r *Repo) *S {
	store := new(S)
	P(store).self().repo = r
	return store
}
