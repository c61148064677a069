package sync

import (
	"context"
	"fmt"
	"slices"

	"mstore/internal/chunk"
	"mstore/internal/lib/budget"
	"mstore/internal/lib/work"
	"mstore/merkle"
)

// A sharedCoder codes the chunks of one request to a Server, so that all requests together code each
// only once. A nil sharedCoder shares nothing.
type sharedCoder struct {
	ctx   context.Context
	lease *budget.Lease
	turns budget.Turns
}

// A codeFunc appends a chunk's payload to buf, which is empty.
type codeFunc func(s *chunk.Scratch, buf []byte) ([]byte, error)

// code returns the payload that do makes, in buf. key must name all that the payload depends on.
// The caller has checked that the request may read all of that.
func (c *sharedCoder) code(pool chunk.Pool, key func() string, buf []byte, do codeFunc) (payload []byte, err error) {
	coded := false
	produce := func() ([]byte, error) {
		coded = true
		err := pool.With(func(s *chunk.Scratch) (err error) {
			payload, err = do(s, buf[:0])
			return err
		})
		return payload, err
	}
	if c == nil {
		return produce()
	}
	// Senders queue for these turns and not for the pool, where a push would wait behind them all.
	shared, err := c.lease.Share(key(), func() ([]byte, error) { return duringTurn(c.ctx, c.turns, produce) })
	if err != nil || coded {
		return payload, err
	}
	return append(buf[:0], shared...), nil
}

// duringTurn runs do in one of the turns. It is for work that is short, and never waits for a client.
func duringTurn[T any](ctx context.Context, turns budget.Turns, do func() (T, error)) (result T, err error) {
	if _, err := work.Receive(ctx, turns); err != nil {
		return result, err
	}
	defer func() { turns <- struct{}{} }()
	return do()
}

// ordinaryKey names a chunk that is coded against w.Base. Receivers that differ only in their predictors share it.
func ordinaryKey(w want, methods chunk.Methods) string {
	var readable []byte
	for _, m := range chunk.MethodsOf(chunk.Format) {
		if !chunk.HasRecipe(m) && methods.Allow(m) {
			readable = append(readable, byte(m))
		}
	}
	return fmt.Sprintf("ordinary %s%s%d %s", w.ID[:], w.Base[:], w.Type, readable)
}

// predictedKey names a chunk that is coded by a plan.
func predictedKey(w want, planned plannedChunk, bases []merkle.ID) string {
	t := planned.tensor
	all := slices.Concat(w.ID[:], planned.recipe.ID[:])
	for _, base := range bases {
		all = append(all, base[:]...)
	}
	return fmt.Sprintf("predicted %s%d %d %s", merkle.Sum(all), t.Plan.Method, t.Start(planned.index), t.DType)
}
