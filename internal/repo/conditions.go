package repo

import (
	"context"

	"mstore/internal/repo/backend"
)

// CheckConditions finds out, once, whether a distant store ignores conditional writes, so that
// [Repo.Warnings] can tell. It is for those who write to a log without a [Writer].
func (r *Repo) CheckConditions(ctx context.Context) {
	if !r.Distant() {
		return
	}
	r.probed.Do(func() {
		// The second write under one name must be refused.
		name := backend.TempName()
		if backend.Put(ctx, r.backend, name, []byte("1")) == nil {
			r.ignoresConditions.Store(backend.Put(ctx, r.backend, name, []byte("2")) == nil)
			_ = r.backend.Delete(ctx, name)
		}
	})
}

// Warnings returns what the user should know about the store after writing to it.
func (r *Repo) Warnings() []string {
	warnings := r.backend.Warnings()
	if r.ignoresConditions.Load() {
		warnings = append(warnings, r.location+" ignores conditional writes: two writers at once may lose a name or a tag, so write to it one at a time")
	}
	return warnings
}
