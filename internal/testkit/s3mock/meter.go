package s3mock

import (
	"cmp"
	"strings"
	"sync"
)

// A Cost is what some requests came to.
type Cost struct {
	Requests      int
	Read, Written int64          // the bytes of the bodies
	ByKind        map[string]int // the requests, by keys such as "GET packs" and "LIST names"
}

// A Meter counts the requests that a [Handler] answers.
type Meter struct {
	mu   sync.Mutex
	cost Cost
}

// Over returns answer, with its requests counted.
func (m *Meter) Over(answer Handler) Handler {
	return func(r *Request) Reply {
		reply, method := answer(r), r.Method
		if r.IsListing() {
			method = "LIST"
		}
		folder, _, _ := strings.Cut(cmp.Or(r.Key, r.Query.Get("prefix")), "/")
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.cost.ByKind == nil {
			m.cost.ByKind = map[string]int{}
		}
		m.cost.ByKind[method+" "+folder]++
		m.cost.Requests++
		m.cost.Read += int64(len(reply.Body))
		m.cost.Written += int64(len(r.Body))
		return reply
	}
}

// Measure returns the cost of the requests that are answered while do runs.
func (m *Meter) Measure(do func()) Cost {
	m.take()
	do()
	return m.take()
}

func (m *Meter) take() (c Cost) {
	m.mu.Lock()
	defer m.mu.Unlock()
	c, m.cost = m.cost, Cost{}
	return c
}
