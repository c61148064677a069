package serve

import (
	"mstore/internal/chunk"
	"mstore/internal/lib/budget"
	"mstore/internal/lib/work"
	"mstore/internal/serve/download"
	"mstore/internal/serve/oci"
	"mstore/internal/serve/web"
)

// A server's budget of memory, in bytes.
const (
	DefaultMemory = 4 << 30
	MinMemory     = 1 << 30 // with less, the shares that cannot shrink may exceed the budget
)

// The shares that do not depend on the budget. Each part keeps to its own.
const (
	hubMemory    = download.BufferBytes + oci.Memory // downloads, and the digests of OCI
	cacheMemory  = 96<<20 + chunk.BaseCacheBytes     // the store's caches of nodes, names and decoded bases
	bucketMemory = 160 << 20                         // its blocks of packs, for a store on S3
	workerMemory = 24 << 20                          // the buffers of each goroutine that codes chunks
)

// connectionMemory covers a connection's buffers, its header, its stacks and a request's allowance.
const connectionMemory = 384<<10 + budget.Allowance

// A plan is how a budget is divided.
type plan struct {
	requests    budget.Limits
	connections int
	scopes      int64 // for what scoped tokens can see
}

func planMemory(total int64, inBucket, hasScopes bool) plan {
	const least = 128 << 20
	rest := total - hubMemory - cacheMemory - web.Memory - 2*int64(work.Workers())*workerMemory // sync and the Hub API each have workers
	if inBucket {
		rest -= bucketMemory
	}
	var scopes int64
	if hasScopes {
		scopes = max(total, least) / 16
		rest -= scopes
	}
	sixteenth := max(rest, least) / 16
	connections := int(4 * sixteenth / connectionMemory)
	return plan{
		connections: connections,
		scopes:      scopes,
		requests:    budget.Limits{Small: sixteenth, Stream: 3 * sixteenth, Large: 8 * sixteenth, Waiting: connections / 4, Requests: connections},
	}
}
