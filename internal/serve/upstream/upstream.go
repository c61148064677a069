// Package upstream makes a server a pull-through cache of a Hugging Face hub, or of another mstore server.
//
// What is fetched becomes an ordinary version in the store, so every route serves it and every scope holds for it.
// A ledger beside each model says which versions were fetched. Only those are ever replaced or evicted, and a model
// with any other version is left alone. The upstream's token goes only with the models that the operator has
// named, so the upstream itself refuses every other gated or private one.
package upstream

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"mstore/internal/lib/cache"
	"mstore/internal/lib/fault"
	"mstore/internal/net/hub"
	"mstore/internal/net/link"
	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
	"mstore/internal/serve/tokens"
	"mstore/store"
)

// DefaultRefresh is how long an answer of the upstream holds, unless the options say otherwise.
const DefaultRefresh = time.Minute

// Memory bounds what a Cache remembers, and the buffers of its downloads.
const Memory = 96 << 20

const (
	// who is the name under which the cache writes to a model's log. No token can have it.
	who = "--upstream"
	// hubTries take under two seconds, so that a client hears of a failure before its own timeout.
	hubTries = 4
	// storingGrace is how long a shutdown waits for the files that have arrived to be stored.
	storingGrace = 25 * time.Second
)

// Options are those of sync.UpstreamOptions, which documents them.
type Options struct {
	URL      string
	Token    string
	Private  []string
	RootCAs  *x509.CertPool
	Refresh  time.Duration
	MaxBytes int64
}

// A Host is what a Cache needs of its server.
type Host struct {
	Repo *repo.Repo
	Log  *slog.Logger
	// Anonymous returns what a client with no token may do now.
	Anonymous func() tokens.Scopes
	// Dial returns the mstore server at the upstream's address. It contacts nobody.
	Dial func(token string) (Peer, error)
}

// A Cache fetches what a store lacks. It is safe for concurrent use.
type Cache struct {
	host            Host
	opts            Options
	repo            *repo.Repo
	public, private access

	ctx     context.Context // of the work that outlives a request
	stop    context.CancelFunc
	workers sync.WaitGroup

	kind   atomic.Int32
	down   atomic.Bool // the last look-up got no answer in time
	asking *semaphore.Weighted
	asked  atomic.Int64 // look-ups that run or wait

	kinds     *lookups[kind]
	revisions *lookups[*listing]
	relayed   *lookups[json.RawMessage]
	refs      *lookups[store.Info]
	models    *lookups[[]store.Model]
	versions  *lookups[[]store.Info]
	listings  *cache.Cache[string, *listing]

	ledgers   ledgers
	downloads downloads
	keeper    keeper
	pulls     pulls
	evictor   evictor
}

// An access is one way to reach the upstream: with its token, or with none.
type access struct {
	private bool
	hub     *hub.Client
	peer    Peer
}

// key names something in a Cache's memory. What was learnt with the token is kept apart.
func (a *access) key(parts ...string) string {
	return fmt.Sprint(a.private, " ", strings.Join(parts, " "))
}

// New checks the options against the store and the server's tokens. It contacts nobody.
func New(ctx context.Context, host Host, opts Options) (*Cache, error) {
	opts.URL, opts.Refresh = strings.TrimRight(opts.URL, "/"), cmp.Or(opts.Refresh, DefaultRefresh)
	if err := opts.check(host.Anonymous()); err != nil {
		return nil, err
	}
	c := &Cache{
		host: host, opts: opts, repo: host.Repo, private: access{private: true}, asking: semaphore.NewWeighted(lookupsAtOnce),
		listings: cache.New[string, *listing](32 << 20),
	}
	c.ctx, c.stop = context.WithCancel(catalog.WithWho(context.WithoutCancel(ctx), who))
	c.kinds = newLookups(c, 1<<10, func(kind) int { return 0 })
	c.revisions = newLookups(c, 16<<20, (*listing).size)
	c.relayed = newLookups(c, 4<<20, func(reply json.RawMessage) int { return len(reply) })
	c.refs = newLookups(c, 4<<20, func(info store.Info) int { return sizeOfInfos([]store.Info{info}) })
	c.models = newLookups(c, 4<<20, func(models []store.Model) int { return 200 * len(models) })
	c.versions = newLookups(c, 8<<20, sizeOfInfos)
	c.ledgers.init(host.Repo)
	c.downloads.init()
	c.pulls.init()
	c.keeper.init()
	c.evictor.init()
	for a, token := range map[*access]string{&c.public: "", &c.private: opts.Token} {
		var err error
		if a.hub, err = hub.NewClient(hub.Options{Endpoint: opts.URL, Token: token, Via: c.dialer(), Tries: hubTries, OwnPages: true}); err != nil {
			return nil, err
		}
		if a.peer, err = host.Dial(token); err != nil {
			return nil, err
		}
	}
	return c, c.checkHeldPrivate(ctx)
}

func (c *Cache) dialer() link.Dialer { return link.Dialer{RootCAs: c.opts.RootCAs} }

func (o Options) check(anonymous tokens.Scopes) error {
	usage := func(problem, hint string) error {
		return fault.WithHint(fault.Errorf(fault.ErrUsage, "%s", problem), hint)
	}
	u, err := url.Parse(o.URL)
	switch {
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || strings.ContainsAny(o.URL, "?#"):
		return usage("the upstream is not an http:// or https:// URL", "give --upstream the address of a hub, such as https://huggingface.co, or of an mstore server")
	case u.User != nil:
		return usage("the upstream's URL holds a user or a password", "put the token in a file, and give --upstream-token-file")
	case o.Refresh < 0 || o.MaxBytes < 0:
		return usage("the upstream's time and size cannot be negative", "")
	case o.Token != "" && len(o.Private) == 0:
		return usage("the upstream's token is for no model", "name the models that it may fetch, as in --upstream-private 'team/*'")
	case o.Token == "" && len(o.Private) > 0:
		return usage("private models cannot be fetched without a token", "give --upstream-token-file")
	case len(o.Private) > 0 && anonymous.MayAll(tokens.Read):
		return usage("clients with no token could read the upstream's private models", "give --tokens or --read-token-file, and open no more than the public names to anonymous readers")
	}
	return tokens.Scopes{Read: o.Private}.Validate()
}

// accessTo returns how a model is fetched. A name that is open to anonymous readers never gets the token.
func (c *Cache) accessTo(name string) *access {
	if (tokens.Scopes{Read: c.opts.Private}).May(tokens.Read, name) && !c.host.Anonymous().May(tokens.Read, name) {
		return &c.private
	}
	return &c.public
}

// checkHeldPrivate refuses to start where what an earlier server fetched with the token is no longer guarded.
func (c *Cache) checkHeldPrivate(ctx context.Context) error {
	holdings, err := c.ledgers.all(ctx)
	for _, h := range holdings {
		if h.holdsPrivate() && !c.accessTo(h.Name).private {
			err := fault.Errorf(fault.ErrUsage, "%s was fetched with the upstream's token, and is no longer among the private models", h.Name)
			return fault.WithHint(err, fmt.Sprintf("name it in --upstream-private and keep it from anonymous readers, or run `mstore rm --all %s`", h.Name))
		}
	}
	return err
}

// Start begins the Cache's own work. The result ends it, once no request is left.
func (c *Cache) Start() (stop func()) {
	storing, stopStoring := context.WithCancel(context.WithoutCancel(c.ctx))
	var keeping sync.WaitGroup
	keeping.Go(func() { c.keepArrivals(storing) })
	c.workers.Go(c.evictWhenDue)
	return func() {
		c.stop()
		c.workers.Wait()
		defer stopStoring()
		defer time.AfterFunc(storingGrace, stopStoring).Stop()
		c.keeper.close()
		keeping.Wait()
		c.report(c.recordUses(storing), "")
		for _, a := range []*access{&c.public, &c.private} {
			a.hub.Close()
			_ = a.peer.Close() // it only hangs up
		}
	}
}

// report logs a failure of work that no request may be waiting for.
func (c *Cache) report(err error, model string) {
	if err != nil {
		c.host.Log.Warn("upstream", "model", model, "error", err.Error())
	}
}

type cacheKey struct{}

// From returns the Cache of a request that has passed [Cache.Attach], or nil.
func From(ctx context.Context) *Cache {
	c, _ := ctx.Value(cacheKey{}).(*Cache)
	return c
}
