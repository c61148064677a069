package repo

import "context"

// CheckConditions finds out, once, whether a distant store ignores conditional writes, so that
// [Repo.Warnings] can tell. It is for those who write to a log without a [Writer].
func (r *Repo) CheckConditions(ctx context.Context) {
	if r.Distant() {
		r.probed.Do(func() { r.probeConditions(ctx) })
	}
}
