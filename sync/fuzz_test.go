package sync

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/fxamacker/cbor/v2"

	"mstore/internal/chunk"
	"mstore/internal/net/wire"
	"mstore/internal/serve/tokens"
	"mstore/internal/testkit/modeltest"
	"mstore/merkle"
	"mstore/store"
)

func FuzzChunkFrame(f *testing.F) {
	recipe := &chunk.Encoded{Chunk: merkle.Chunk{ID: merkle.ID{3}, Size: 9}, Payload: []byte{1, 7}}
	c := want{ID: merkle.ID{1}, Size: 8}.frame([]byte{1, 0})
	f.Add(append(c.appendHead(nil), c.Payload...))
	c.Base, c.first.tensor, c.Recipe = merkle.ID{2}, merkle.ID{4}, recipe
	f.Add(append(c.appendHead(nil), c.Payload...))
	run := frameRun{recipe, []merkle.ID{{5}, {6}}}
	for _, p := range chunk.Predictors() {
		c.OtherBases, c.after, c.Payload = []merkle.ID{{6}, {7}}, run, []byte{byte(p.Method), 0}
		f.Add(append(c.appendHead(nil), c.Payload...))
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		var c, again dataFrame
		if !c.parse(frame, run) {
			return
		}
		if !again.parse(append(c.appendHead(nil), c.Payload...), run) || !slices.Equal(again.OtherBases, c.OtherBases) || again.Chunk != c.Chunk || again.Base != c.Base || !bytes.Equal(again.Payload, c.Payload) {
			t.Fatalf("%+v is written and read as %+v", c, again)
		}
	})
}

// FuzzRequest gives a server's handlers any CBOR, behind a good checksum.
func FuzzRequest(f *testing.F) {
	s := newStore(f)
	v := add(f, s, modeltest.New(1, 1, 4).Dir(f), "m")
	tree, _ := v.Tree()
	tensor := tree.Sets[0].Tensors[0]
	methods := chunk.MethodsOf(chunk.Format)
	seed := func(op string) func([]byte, error) { return func(message []byte, _ error) { f.Add(op, message) } }
	seed(opResolve.name)(cbor.Marshal(resolveRequest{"m"}))
	seed(opLog.name)(cbor.Marshal(listRequest{"m"}))
	seed(opGreet.name)(cbor.Marshal(greetRequest{Root: v.Root, Name: "m"}))
	seed(opNodes.name)(cbor.Marshal(idList{[]merkle.ID{v.Root}}))
	seed(opSurvey.name)(cbor.Marshal(surveyRequest{[]merkle.ID{v.Root}, []tensorRef{{tensor.ID, "model", tensor.Name}}, methods}))
	seed(opDerive.name)(cbor.Marshal(deriveRequest{v.Root, []merkle.ID{v.Root}, methods, []basedTensor{{tensor.ID, v.Root}}}))
	seed(opSend)(cbor.Marshal(sendRequest{Wants: []want{{tensor.Chunks[0].ID, 1, 1, v.Root, 7, true}}, Methods: methods, Root: v.Root, Source: tensor.ID}))
	seed(opHeads.name)(cbor.Marshal(headsRequest{[]string{"m"}}))
	seed(opListing.name)(cbor.Marshal(listingRequest{Name: "m"}))
	seed(opMatch.name)(cbor.Marshal(matchRequest{Sketches: [][]byte{{1}}}))
	seed(opSend)(cbor.Marshal(sendRequest{Wants: []want{{tensor.Chunks[0].ID, tensor.Chunks[0].Size, 1, tensor.Chunks[0].ID, 0, false}}}))
	seed(opMeasure.name)(cbor.Marshal(sendRequest{Wants: []want{{ID: tensor.Chunks[0].ID, Size: 3, Type: 3}}}))
	answer := handler(func(ctx context.Context) (peer, error) { return peerOf(ctx, s), nil })
	f.Fuzz(func(t *testing.T, op string, message []byte) {
		if op == opWait.name || ruleOf(op).right != tokens.Read {
			return
		}
		body := append([]byte{0}, message...)
		body = binary.LittleEndian.AppendUint32(body, crc32.ChecksumIEEE(body))
		request := slices.Concat(binary.AppendUvarint([]byte{'M'}, uint64(len(body))), body, []byte{'Z', 0})
		var reply bytes.Buffer
		failure := wire.Answer(t.Context(), answer, op, bytes.NewReader(request), &reply)
		if heard := wire.NewReader(&reply).Drain(); (failure == nil) != (heard == nil) {
			t.Fatalf("the server ends with %v, and the client hears %v", failure, heard)
		}
	})
}

// FuzzLoad puts any bytes in a bundle's part, under the right SHA-256.
func FuzzLoad(f *testing.F) {
	dir := f.TempDir()
	v := add(f, newStore(f), modeltest.New(1, 0, 1).Dir(f), "m")
	if _, err := Save(context.Background(), dir, []*store.Version{v}, SaveOptions{}); err != nil {
		f.Fatal(err)
	}
	b, _ := readBundle(dir)
	good, _ := os.ReadFile(filepath.Join(dir, b.Parts[0].Name))
	f.Add(good)
	f.Add(good[:len(good)/2])
	f.Fuzz(func(t *testing.T, part []byte) {
		b.Parts[0].Size, b.Parts[0].SHA256 = int64(len(part)), merkle.Sum(part)
		index, _ := json.Marshal(b)
		dir, s := t.TempDir(), newStore(t)
		if err := errors.Join(os.WriteFile(filepath.Join(dir, bundleIndex), index, 0o666), os.WriteFile(filepath.Join(dir, b.Parts[0].Name), part, 0o666)); err != nil {
			t.Fatal(err)
		}
		_, err := Load(t.Context(), s, dir, LoadOptions{})
		if models, _ := s.Models(t.Context()); (err == nil) != (len(models) == 1) || err == nil && models[0].Latest != v.Root {
			t.Fatalf("the load ends with %v, and the store has %v", err, models)
		}
	})
}
