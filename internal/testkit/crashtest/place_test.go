package crashtest

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path"
	"strings"

	"mstore/internal/lib/userdir"
	"mstore/internal/net/link"
	"mstore/internal/repo"
	"mstore/internal/repo/backend"
	"mstore/internal/testkit/s3mock"
	"mstore/store"
)

// A place is where a store lives.
type place interface {
	// run does an action as a new process. intercept may be nil.
	run(a action, intercept backend.Interceptor) error
	// tidy demands that nothing is left of unfinished work.
	tidy() error
	remove()
}

type inFolder struct {
	dir       string
	removeDir func()
}

func (f inFolder) run(a action, intercept backend.Interceptor) error { return a.on(f.dir, intercept) }
func (f inFolder) tidy() error                                       { return tidy(f.dir) }
func (f inFolder) remove()                                           { f.removeDir() }

// A bucket keeps a store on a mock server. Its processes share one cache
// folder, which remove empties, so no other test may run beside it.
type bucket struct {
	server  *s3mock.Server
	objects *s3mock.Objects
}

// Nearly every listing then has several pages, between which others may write.
const pageSize = 2

func newBucket(server *s3mock.Server, img image) bucket {
	files := map[string][]byte{}
	for name, data := range img {
		isFolder := name == "" || strings.HasSuffix(name, "/")
		if !isFolder && !strings.HasPrefix(name, "index.db") && name != "reserve" {
			files[name] = data
		}
	}
	return bucket{server, s3mock.NewObjects(files, pageSize)}
}

// injected is the code of a failure that the test has caused. The SDK does not retry it.
const injected = "InjectedFailure"

// run shows each request to intercept as a step, which takes effect whenever its do is
// called: never, once, twice, or after the process has ended.
func (b bucket) run(a action, intercept backend.Interceptor) error {
	if intercept == nil {
		intercept = unsynced
	}
	// Each process has its own name for the bucket, by which its requests are told from others'.
	alias, disconnect := b.server.NewBucket(func(r *s3mock.Request) s3mock.Reply {
		reply := s3mock.Reply{Status: http.StatusOK}
		err := intercept(stepOf(r), func() error {
			reply = b.objects.Answer(r)
			return nil
		})
		if err != nil {
			return s3mock.Refuse(http.StatusBadRequest, injected)
		}
		return reply
	})
	defer disconnect()
	ctx := context.Background()
	s3, err := backend.NewS3(ctx, alias, link.Dialer{})
	must(err)
	r, err := repo.OpenBackend(ctx, "s3://bucket", shortPages{s3})
	if err != nil {
		return err
	}
	s := repo.As[store.Store](r)
	return errors.Join(a(ctx, s), s.Close())
}

// shortPages makes a few packs too many to list, so that writers take the shared index's word.
type shortPages struct{ *backend.S3 }

func (shortPages) PageSize() int { return 1 }

// stepOf calls a put a rename, which is the step that publishes a file in a folder.
func stepOf(r *s3mock.Request) backend.Step {
	switch {
	case r.IsListing():
		return backend.Step{Kind: backend.StepList, Name: strings.TrimSuffix(r.Query.Get("prefix"), "/")}
	case r.Method == http.MethodPut:
		return backend.Step{Kind: backend.StepRename, To: r.Key, Data: r.Body}
	case r.Method == http.MethodDelete:
		return backend.Step{Kind: backend.StepRemove, Name: r.Key}
	}
	return backend.Step{Kind: backend.StepRead, Name: r.Key}
}

// image returns the bucket's objects as a folder would hold them, where they are quicker to check.
func (b bucket) image() image {
	img := image{}
	for name, data := range b.objects.All() {
		img[name], img[strings.TrimPrefix(path.Dir(name)+"/", "./")] = data, nil
	}
	return img
}

func (b bucket) tidy() error {
	img := b.image()
	for _, dir := range unfinishedWork() {
		if left := img.under(dir); len(left) > 0 {
			return fmt.Errorf("%s is left behind", left[0])
		}
	}
	return nil
}

func (b bucket) remove() { forgetCaches() }

// forgetCaches makes the next process one on a new host.
func forgetCaches() { must(os.RemoveAll(userdir.Cache("", ""))) }
