package budget

// A Spare is memory that a request can do without. Nobody waits for it, so it may be held
// while a client is slow. It is lent from the Stream pool, half of which stays with those who
// do wait. The zero value is no memory.
type Spare struct {
	budget *Budget
	bytes  int64
}

// Borrow lends n bytes if they are free now. It is safe for concurrent use.
func (l *Lease) Borrow(n int64) (_ Spare, lent bool) {
	return l.budget.lend(n, l.budget.limits.Stream/2)
}

// BorrowAhead is Borrow for work that is not due yet, which gives way sooner.
func (l *Lease) BorrowAhead(n int64) (_ Spare, lent bool) {
	return l.budget.lend(n, l.budget.limits.Stream/4)
}

func (b *Budget) lend(n, limit int64) (Spare, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	p := &b.pools[Stream]
	if b.spare+n > limit || n > p.free || len(p.queue) > 0 {
		return Spare{}, false
	}
	b.spare += n
	b.use(p, n)
	return Spare{b, n}, true
}

// Shrink gives back all but n bytes. It reports false, and changes nothing, if there are fewer.
func (s *Spare) Shrink(n int64) bool {
	if n >= s.bytes {
		return n == s.bytes
	}
	b := s.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	b.spare -= s.bytes - n
	b.give(&b.pools[Stream], s.bytes-n)
	s.bytes = n
	return true
}

// Return gives everything back.
func (s *Spare) Return() { s.Shrink(0) }
