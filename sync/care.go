package sync

// careOps returns the requests that look after a remote store.
func careOps() []routed { return nil }
