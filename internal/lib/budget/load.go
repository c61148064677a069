package budget

// Enter counts a request of any kind as being in progress, until Leave.
func (b *Budget) Enter() { b.active.Add(1) }

// Leave undoes Enter.
func (b *Budget) Leave() { b.active.Add(-1) }

// Crowded reports whether so many requests are in progress that none should start which
// may take long. The last eighth of the room is kept for short ones.
func (b *Budget) Crowded() bool {
	return b.limits.Requests > 0 && b.active.Load() > int64(b.limits.Requests-b.limits.Requests/8)
}

// CheckRoomToStay returns ErrBusy if the Budget is [Budget.Crowded].
func (l *Lease) CheckRoomToStay() error {
	if l != nil && l.budget.Crowded() {
		return ErrBusy
	}
	return nil
}

// A Load says how a Budget is being used.
type Load struct {
	Active, MaxActive int64 // requests
	Waiting           int64 // those of them that wait for memory or for a turn
	ResultBytes       int64
	Made, Shared      int64 // results that had to be made, and uses of a result that another had made
}

// Load returns the present Load.
func (b *Budget) Load() Load {
	b.mu.Lock()
	defer b.mu.Unlock()
	r := b.results
	r.mu.Lock()
	defer r.mu.Unlock()
	return Load{
		Active: b.active.Load(), MaxActive: int64(b.limits.Requests), Waiting: int64(b.limits.Waiting - b.mayWait),
		ResultBytes: r.kept.bytes + r.passing.bytes, Made: r.made, Shared: r.shared,
	}
}
