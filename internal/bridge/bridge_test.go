package bridge

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"mstore/internal/lib/fault"
	"mstore/internal/net/address"
	"mstore/internal/testkit/modeltest"
	"mstore/internal/testkit/s3mock"
	"mstore/merkle"
	"mstore/store"
	"mstore/sync"
)

func TestMain(m *testing.M) { modeltest.Main(m) }

type args = map[string]any

// A parent stands in for the Python package, without shared memory.
type parent struct {
	*testing.T
	requests io.WriteCloser
	replies  io.Reader
	ended    chan error
	lastID   uint64
}

type answer struct {
	ID       uint64
	Progress *progress
	Result   json.RawMessage
	Error    *struct{ Kind, Message string }
	payload  []byte
}

func startSession(t *testing.T) *parent {
	in, requests := io.Pipe()
	replies, out := io.Pipe()
	p := &parent{T: t, requests: requests, replies: replies, ended: make(chan error, 1)}
	go func() {
		defer close(p.ended)
		p.ended <- Serve(t.Context(), Options{
			In: in, Out: out,
			OpenRemote: func(n address.Named) (*sync.Remote, error) { return sync.Open(n.Location, sync.RemoteOptions{}) },
			Explain:    func(err error) any { return args{"kind": fault.KindName(err), "message": err.Error()} },
		})
	}()
	t.Cleanup(func() { _, _, _ = requests.Close(), replies.Close(), <-p.ended })
	return p
}

func openSession(t *testing.T, location string) *parent {
	p := startSession(t)
	p.ask("open", args{"protocol": Protocol, "store": args{"location": location}}, nil, nil)
	return p
}

func (p *parent) send(op string, a args, payload []byte) uint64 {
	p.lastID++
	if err := writeFrame(p.requests, args{"id": p.lastID, "op": op, "args": a}, payload); err != nil {
		p.Fatal(err)
	}
	return p.lastID
}

// receive returns the next reply that is not about progress.
func (p *parent) receive() (a answer) {
	var lengths [2]uint32
	if err := binary.Read(p.replies, binary.LittleEndian, &lengths); err != nil {
		p.Fatal(err)
	}
	frame := make([]byte, lengths[0]+lengths[1])
	if _, err := io.ReadFull(p.replies, frame); err != nil {
		p.Fatal(err)
	}
	if err := json.Unmarshal(frame[:lengths[0]], &a); err != nil {
		p.Fatal(err)
	}
	if a.Progress != nil {
		return p.receive()
	}
	a.payload = frame[lengths[0]:]
	return a
}

// ask makes a request that must succeed, and returns the reply's payload.
func (p *parent) ask(op string, a args, payload []byte, result any) []byte {
	p.Helper()
	p.send(op, a, payload)
	reply := p.receive()
	if reply.Error != nil {
		p.Fatalf("%s: %s", op, reply.Error.Message)
	}
	if result != nil {
		if err := json.Unmarshal(reply.Result, result); err != nil {
			p.Fatal(err)
		}
	}
	return reply.payload
}

// save puts a file into a new region, and saves it as the model m.
func (p *parent) save(file []byte, region, base int) (result saved) {
	p.Helper()
	p.ask("map", args{"region": region, "size": len(file)}, nil, nil)
	p.ask("put", args{"region": region, "extent": extent{0, int64(len(file))}}, file, nil)
	files := args{"model.safetensors": []extent{{0, 10}, {10, int64(len(file) - 10)}}}
	p.ask("save", args{"ref": "m", "region": region, "files": files, "base_region": base, "keep": true}, nil, &result)
	return result
}

// load brings a region to the latest version of m, and checks that each tensor's bytes are in file.
func (p *parent) load(file []byte, region int) (moved int64) {
	p.Helper()
	var v shown
	p.ask("show", args{"ref": "m"}, nil, &v)
	offsets, end := map[string]int64{}, int64(0)
	for _, t := range v.Sets["model"] {
		offsets[t.Name], end = end, end+t.Size
	}
	var result map[string]int64
	p.ask("load", args{"ref": v.Ref, "set": "model", "region": region, "base_region": region, "offsets": offsets}, nil, &result)
	for _, t := range v.Sets["model"] {
		if data := p.ask("get", args{"region": region, "extent": extent{offsets[t.Name], t.Size}}, nil, nil); !bytes.Contains(file, data) {
			p.Errorf("%s is wrong", t.Name)
		}
	}
	return result["moved_bytes"]
}

func TestStepsCrossToAndFromABucketAsDeltas(t *testing.T) {
	objects := s3mock.NewObjects(nil, 1000)
	var downloaded atomic.Int64
	location, _ := s3mock.Start(t).NewBucket(func(r *s3mock.Request) s3mock.Reply {
		reply := objects.Answer(r)
		if r.Method == http.MethodGet {
			downloaded.Add(int64(len(reply.Body)))
		}
		return reply
	})
	trainer, host, model := openSession(t, location), openSession(t, location), modeltest.New(1, 2, 4000)
	file := model.Safetensors("BF16")
	hashed, err := store.Hash(t.Context(), model.Dir(t), store.ReadOptions{Filter: store.Filter{Include: []string{"model.safetensors"}}})
	if got := trainer.save(file, 1, 0).Root; err != nil || got != hashed.Root {
		t.Fatalf("the root %s is not that of the same file on disk: %v", got, err)
	}
	host.ask("map", args{"region": 1, "size": len(file)}, nil, nil)
	host.load(file, 1)
	for step := 1; step < 4; step++ {
		model = model.Tune(uint64(step), 3e-7)
		file = model.Safetensors("BF16")
		downloaded.Store(0)
		sent := *trainer.save(file, step+1, step).SentBytes
		readBack, moved := downloaded.Load(), host.load(file, 1)
		t.Logf("of %d bytes, a step sends %d, reads %d back, and loads %d", len(file), sent, readBack, moved)
		if slices.Max([]int64{sent, readBack, moved}) > int64(len(file)/20) {
			t.Error("that is too much")
		}
	}
}

func TestWrongRequestsAreRefusedAndTheSessionGoesOn(t *testing.T) {
	p := startSession(t)
	refused := func(kind, op string, a args) {
		t.Helper()
		p.send(op, a, nil)
		if reply := p.receive(); reply.Error == nil || reply.Error.Kind != kind {
			t.Errorf("%s %v gives %+v", op, a, reply.Error)
		}
	}
	open := args{"protocol": Protocol, "store": args{"location": filepath.Join(t.TempDir(), "store")}}
	refused("usage", "ls", args{})
	refused("usage", "open", args{"protocol": Protocol + 1})
	p.ask("open", open, nil, nil)
	model := modeltest.New(1, 1, 8)
	file := model.Safetensors("BF16")
	p.save(file, 1, 0)

	refused("usage", "open", open)
	refused("usage", "unknown", args{})
	refused("usage", "ls", args{"unknown": 1})
	for _, wrong := range []args{{"region": 1, "size": 1}, {"region": 0, "size": 1}, {"region": 2, "size": -1}, {"region": 2, "size": int64(1 << 62)}} {
		refused("usage", "map", wrong)
	}
	for _, e := range []extent{{-1, 1}, {1, -1}, {1, int64(len(file))}, {1<<63 - 1, 1<<63 - 1}} {
		refused("usage", "get", args{"region": 1, "extent": e})
		refused("usage", "put", args{"region": 1, "extent": e})
		refused("usage", "read", args{"ref": "m", "path": "model.safetensors", "extent": e})
		refused("usage", "save", args{"ref": "m", "region": 1, "files": args{"a": []extent{e}}})
	}
	refused("usage", "put", args{"region": 1, "extent": extent{0, 1}})
	refused("usage", "get", args{"region": 0})
	refused("usage", "save", args{"ref": "m", "region": 1, "base_region": 9})
	refused("usage", "load", args{"ref": "m", "set": "model", "region": 1, "offsets": args{model[0].Name: len(file)}})
	refused("not-found", "load", args{"ref": "m", "set": "model", "region": 1, "offsets": args{"absent": 0}})
	p.load(file, 1)
	p.ask("drop", args{"region": 1}, nil, nil)
	refused("usage", "get", args{"region": 1})
}

func TestAWaitBlocksNothingAndEndsWithACancelOrWithTheInput(t *testing.T) {
	p := openSession(t, filepath.Join(t.TempDir(), "store"))
	waiting := p.send("wait", args{"ref": "absent", "have": merkle.ID{}}, nil)
	p.ask("ls", args{}, nil, nil)
	p.send("cancel", args{"request": waiting}, nil)
	for range 2 {
		if reply := p.receive(); (reply.ID == waiting) != (reply.Error != nil) {
			t.Errorf("request %d ends with %+v", reply.ID, reply.Error)
		}
	}
	p.send("wait", args{"ref": "absent"}, nil)
	_ = p.requests.Close()
	if reply, err := p.receive(), <-p.ended; reply.Error == nil || err != nil {
		t.Errorf("the wait ends with %+v, and the session with %v", reply.Error, err)
	}
}
