package catalog

import (
	"context"
	"os"
	"os/user"
	"strconv"
	"sync"
)

type whoKey struct{}

// WithWho returns a context under which log entries say that who wrote them.
func WithWho(ctx context.Context, who string) context.Context {
	return context.WithValue(ctx, whoKey{}, who)
}

func whoOf(ctx context.Context) string {
	if who, _ := ctx.Value(whoKey{}).(string); who != "" {
		return who
	}
	return localUser()
}

var localUser = sync.OnceValue(func() string {
	if u, err := user.Current(); err == nil {
		return u.Username
	}
	return "uid " + strconv.Itoa(os.Getuid()) // a container's user often has no name
})
