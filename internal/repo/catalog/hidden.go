package catalog

import "context"

type hiddenKey struct{}

// WithHidden returns the context of a reader who must learn nothing of the models that hidden reports.
func WithHidden(ctx context.Context, hidden func(name string) bool) context.Context {
	return context.WithValue(ctx, hiddenKey{}, hidden)
}

// Hidden returns what [WithHidden] was given, or nil if the reader may know of every model.
func Hidden(ctx context.Context) func(name string) bool {
	hidden, _ := ctx.Value(hiddenKey{}).(func(string) bool)
	return hidden
}
