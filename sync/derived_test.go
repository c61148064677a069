package sync

import (
	"context"
	"errors"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/chunk/predict"
	"mstore/internal/net/wire"
	"mstore/internal/repo"
	"mstore/internal/testkit/modeltest"
	"mstore/merkle"
	"mstore/store"
)

// sourceModel has a matrix of two chunks, so each chunk of its transpose has two bases.
func sourceModel() modeltest.Model { return modeltest.New(1, 1, 1100) }

// newDerivedScene is [newScene] with a transposed copy in place of the fine-tune.
func newDerivedScene(t *testing.T, m modeltest.Model) *scene {
	s := &scene{t, newStore(t), newStore(t), m.Dir(t), m.Transposed().Dir(t), filepath.Join(t.TempDir(), "out")}
	add(t, s.sender, s.base, "base")
	add(t, s.sender, s.tuned, "tuned")
	if _, err := add(t, s.receiver, s.base, "base").Checkout(s.dir, store.CheckoutOptions{}); err != nil {
		t.Fatal(err)
	}
	return s
}

func (s *scene) version(ref string) *store.Version {
	s.Helper()
	v, err := s.sender.Version(s.Context(), ref)
	if err != nil {
		s.Fatal(err)
	}
	return v
}

// wantShare checks that a transfer moved between two shares of its version.
func wantShare(t *testing.T, what string, least, most float64) func(*Report, error) {
	return func(r *Report, err error) {
		t.Helper()
		if err != nil {
			t.Fatalf("%s ends with %v", what, err)
		}
		if share := float64(r.IncrementalSyncBytes) / float64(r.FullSyncBytes); share < least || share > most {
			t.Errorf("%s moves %.4f of the version: %+v", what, share, r)
		}
	}
}

func recipeFaults() map[string]func(*dataFrame) {
	withRecipe := func(c *dataFrame, plain []byte) {
		c.Recipe = &chunk.Encoded{Chunk: merkle.Chunk{ID: merkle.Sum(plain), Size: len(plain)}, Payload: append([]byte{0}, plain...)}
	}
	return map[string]func(*dataFrame){
		"no recipe":       func(c *dataFrame) { c.Recipe = nil },
		"another recipe":  func(c *dataFrame) { withRecipe(c, slices.Repeat([]byte{0xff}, 64)) },
		"a false recipe":  func(c *dataFrame) { withRecipe(c, []byte{1, 2, 3}); c.Recipe.ID[0] ^= 1 },
		"an unknown base": func(c *dataFrame) { c.OtherBases = []merkle.ID{{1}} },
		"itself as base":  func(c *dataFrame) { c.Base = c.ID },
		"repeated bases": func(c *dataFrame) {
			c.OtherBases, c.Payload = slices.Repeat([]merkle.ID{c.Base}, predict.MaxBases-1), c.Payload[:1]
		},
		"a short payload": func(c *dataFrame) { c.Payload = c.Payload[:1] },
	}
}

func TestWrongRecipeIsAskedForAgainAlone(t *testing.T) {
	for name, fault := range recipeFaults() {
		t.Run(name, func(t *testing.T) {
			s := newDerivedScene(t, modeltest.New(1, 2, 64))
			var faults atomic.Int64
			liar := s.tampering(func(c *dataFrame) bool {
				if c.Recipe != nil {
					c.after = frameRun{}
					fault(c)
					faults.Add(1)
				}
				return true
			})
			if _, err := liar.Pull(t.Context(), s.receiver, "tuned", Options{}); err != nil || faults.Load() == 0 {
				t.Fatalf("after %d faults, the pull ends with %v", faults.Load(), err)
			}
			wantRestores(t, s.receiver, "tuned", s.tuned)
			dir := t.TempDir()
			if _, err := liar.PullInto(t.Context(), "tuned", dir, FolderOptions{Seeds: []string{s.base}}); err != nil {
				t.Fatal(err)
			}
			modeltest.WantSame(t, dir, s.tuned)
		})
	}
}

// Each frame has a few hundred bytes, and names as many bases as it may.
func TestServerRejectsWrongRecipesWithinItsBudget(t *testing.T) {
	s := newDerivedScene(t, sourceModel())
	url, r := serveWithin(t, s.receiver, leastMemory)
	frames := s.derivedFrames()
	if len(frames[0].OtherBases) == 0 {
		t.Fatal("the chunk has only one base")
	}
	var wrong []dataFrame
	for _, fault := range recipeFaults() {
		for _, c := range frames {
			fault(&c)
			wrong = append(wrong, c)
		}
	}
	larger, tooMany := frames[0], frames[0]
	larger.Size = merkle.MaxChunkSize
	wrong = append(wrong, larger)
	tooMany.OtherBases = slices.Repeat([]merkle.ID{tooMany.Base}, 100_000)
	stream := func(_ context.Context, emit func(*dataFrame) error) error {
		for _, c := range append(wrong, tooMany) {
			if err := emit(&c); err != nil {
				return err
			}
		}
		return nil
	}
	var rejected []merkle.ID
	var err error
	grown := heapGrowth(func() {
		rejected, err = r.endpoint().receive(t.Context(), s.version("tuned").Root, []chunkStream{stream})
	})
	if err != nil || len(rejected) != len(wrong) {
		t.Errorf("%d of %d chunks are rejected (%v)", len(rejected), len(wrong), err)
	}
	if peak := reservedPeak(t, url); peak > leastPools || grown > leastPools {
		t.Errorf("the request reserved %d bytes, and the heap grew by %d", peak, grown)
	}
	s.wantUntouched()
}

// derivedFrames returns those of the copy's chunks that the sender keeps by a recipe, as they travel.
func (s *scene) derivedFrames() (frames []dataFrame) {
	tree, err := s.version("tuned").Tree()
	if err != nil {
		s.Fatal(err)
	}
	p, req := peerOf(s.Context(), s.sender), sendRequest{Methods: chunk.MethodsOf(chunk.Format)}
	for _, tensor := range tree.Sets[0].Tensors {
		c := tensor.Chunks[0]
		copies, _ := derivedCopies(p.copies, c.ID, req.Methods)
		if len(copies) > 0 {
			req.Wants = append(req.Wants, want{ID: c.ID, Size: c.Size, Type: codec.TypeOf(tensor.DType), Copy: keyOf(&copies[0])})
		}
	}
	err = p.send(req)(s.Context(), func(c *dataFrame) error {
		frames = append(frames, dataFrame{Encoded: c.Encoded})
		frames[len(frames)-1].Payload = slices.Clone(c.Payload)
		return nil
	})
	if err != nil || len(frames) == 0 {
		s.Fatalf("there is no derived frame (%v)", err)
	}
	return frames
}

func TestSenselessCopiesInASurveyArePassedOver(t *testing.T) {
	s := newDerivedScene(t, modeltest.New(1, 2, 64))
	liar := s.serving(s.sender, opSurvey.name, func(p *storePeer, ctx context.Context, r *wire.Reader, w *wire.Writer) error {
		req, err := receiveOnly[surveyRequest](r)
		reply, surveyErr := p.survey(ctx, req)
		for i := range reply.Tensors {
			reply.Tensors[i].Copies = []derivedCopy{
				{-1, 1, []int{0, 1}}, {1 << 40, 1, []int{0, 1}}, {0, 1, []int{-1, 2}}, {0, 1, []int{1 << 62, 1 << 62}}, {0, 1, []int{0}}, {0, 1, nil},
			}
		}
		return errors.Join(err, surveyErr, wire.Send(w, reply))
	})
	// The sender is then asked to derive, and finds the same recipes.
	wantShare(t, "the pull", 0, 0.1)(liar.Pull(t.Context(), s.receiver, "tuned", Options{}))
	wantRestores(t, s.receiver, "tuned", s.tuned)
}

// The copy came first, so its store keeps it alone.
func TestSenderFindsRecipesThatItHasNotStored(t *testing.T) {
	m, sender, receiver := sourceModel(), newStore(t), newStore(t)
	files := m.QuantisedDir(t, modeltest.Q8)
	add(t, sender, files, "copy")
	for _, s := range []*store.Store{sender, receiver} {
		add(t, s, m.Dir(t), "source")
		add(t, s, modeltest.New(2, 1, 8).Dir(t), "stranger")
	}
	_, r := serveWithin(t, sender, leastMemory)
	wantShare(t, "the estimate", 0, 0.01)(r.Pull(t.Context(), receiver, "copy", Options{DryRun: true}))
	wantShare(t, "the pull", 0, 0.01)(r.Pull(t.Context(), receiver, "copy", Options{}))
	wantRestores(t, receiver, "copy", files)
}

func TestFirstFormatStoreGetsADerivedCopyCodedAgain(t *testing.T) {
	s, ctx := newDerivedScene(t, sourceModel()), t.Context()
	bundle := t.TempDir()
	wantShare(t, "the bundle", 0, 0.01)(Save(ctx, bundle, []*store.Version{s.version("tuned")}, SaveOptions{Since: []*store.Version{s.version("base")}}))
	for what, transfer := range map[string]func(*store.Store) (*Report, error){
		"push": func(old *store.Store) (*Report, error) {
			return remoteOf(t, old).Push(ctx, s.version("tuned"), PushOptions{})
		},
		"pull": func(old *store.Store) (*Report, error) {
			return remoteOf(t, s.sender).Pull(ctx, old, "tuned", Options{})
		},
		"load": func(old *store.Store) (*Report, error) { return Load(ctx, old, bundle, LoadOptions{}) },
	} {
		old := newFirstFormatStore(t)
		add(t, old, s.base, "base")
		if _, err := transfer(old); err != nil {
			t.Fatalf("the %s ends with %v", what, err)
		}
		wantRestores(t, old, "tuned", s.tuned)
		for _, c := range s.derivedFrames() {
			if copies, err := repo.Of(old).View(ctx).Predicted(c.ID); err != nil || len(copies) > 0 {
				t.Errorf("the %s leaves %+v (%v)", what, copies, err)
			}
		}
	}
}

func TestEstimateNamesAMissingSource(t *testing.T) {
	s, ctx := newDerivedScene(t, sourceModel()), t.Context()
	report, err := remoteOf(t, newStore(t)).Push(ctx, s.version("tuned"), PushOptions{Options: Options{DryRun: true}})
	wantShare(t, "the estimate without the source", 0.6, 0.7)(report, err)
	if len(report.Notes) != 1 || !strings.Contains(report.Notes[0], "only the sender has base") {
		t.Errorf("the notes are %q", report.Notes)
	}
	guess, err := Estimate(ctx, s.version("tuned"), s.version("base"), Options{})
	wantShare(t, "the estimate with it", 0, 0.01)(guess, err)
	moved, err := remoteOf(t, s.receiver).Push(ctx, s.version("tuned"), PushOptions{})
	if err != nil || math.Abs(float64(guess.IncrementalSyncBytes)/float64(moved.IncrementalSyncBytes)-1) > 0.05 {
		t.Errorf("the estimate is %+v, and the push %+v (%v)", guess, moved, err)
	}
}

func TestBucketIsReadInTheOrderOfTheSource(t *testing.T) {
	s, ctx := newDerivedScene(t, modeltest.New(1, 3, 64)), t.Context()
	nothing, _, _ := hashSeeds(ctx, nil, nil)
	bucket := newStorePeer(ctx, repo.Of(s.sender), storeAccess{pool: chunk.NewPool(), clientChunks: nothing})
	var req sendRequest
	offsets := map[merkle.ID]int64{}
	for _, c := range s.derivedFrames() {
		base, err := bucket.view.Shallowest(c.Base)
		if err != nil {
			t.Fatal(err)
		}
		req.Wants, offsets[c.ID] = append(req.Wants, want{ID: c.ID, Size: c.Size, Type: c.Type}), base.Offset
	}
	slices.SortFunc(req.Wants, func(a, b want) int { return int(offsets[b.ID] - offsets[a.ID]) })
	var read []int64
	var scratch chunk.Scratch
	err := bucket.send(req)(ctx, func(c *dataFrame) error {
		read = append(read, offsets[c.ID])
		_, err := scratch.Decode(&c.Encoded)
		return err
	})
	if err != nil || len(read) < 3 || !slices.IsSorted(read) {
		t.Errorf("the source is read at %v (%v)", read, err)
	}
}
