package bridge

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"testing"
)

func frameOf(header string, payload string) []byte {
	frame := binary.LittleEndian.AppendUint32(nil, uint32(len(header)))
	frame = binary.LittleEndian.AppendUint32(frame, uint32(len(payload)))
	return append(frame, header+payload...)
}

func TestBadFramesAreRefused(t *testing.T) {
	good := frameOf(`{"id":7,"op":"put","args":{}}`, "abc")
	if req, err := readRequest(bytes.NewReader(good)); err != nil || req.ID != 7 || req.Op != "put" || string(req.payload) != "abc" {
		t.Fatalf("a good frame gives %+v, %v", req, err)
	}
	for n := 1; n < len(good); n++ {
		if _, err := readRequest(bytes.NewReader(good[:n])); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("its first %d bytes give %v", n, err)
		}
	}
	for _, bad := range [][]byte{
		frameOf("", ""), frameOf("[]", ""), frameOf(`{"id":-1}`, ""), frameOf(`{} {}`, ""),
		{1, 0, 0, 8, 0, 0, 0, 0}, {2, 0, 0, 0, 1, 0, 0, 1, '{', '}'},
	} {
		if _, err := readRequest(bytes.NewReader(bad)); !errors.Is(err, errFrame) {
			t.Errorf("%q gives %v", bad, err)
		}
	}
}

// FuzzReadRequest checks that whatever is read can be written and read again.
func FuzzReadRequest(f *testing.F) {
	f.Add(frameOf(`{"id":1,"op":"put","args":{"region":1,"extent":[0,3]}}`, "abc"))
	f.Add(frameOf(`{"op":"ls"}`, ""))
	f.Fuzz(func(t *testing.T, data []byte) {
		req, err := readRequest(bytes.NewReader(data))
		if err != nil {
			return
		}
		var frame bytes.Buffer
		if err := writeFrame(&frame, req, req.payload); err != nil {
			t.Fatal(err)
		}
		again, err := readRequest(&frame)
		if err != nil || again.ID != req.ID || again.Op != req.Op || !bytes.Equal(again.payload, req.payload) {
			t.Fatalf("%+v comes back as %+v, %v", req, again, err)
		}
	})
}

// FuzzFileOfExtents checks that a file is refused, or else reads as its extents do.
func FuzzFileOfExtents(f *testing.F) {
	f.Add([]byte(`[[4,3],[0,0],[1,5]]`), uint8(2))
	f.Add([]byte(`[[9223372036854775807,1]]`), uint8(0))
	f.Fuzz(func(t *testing.T, text []byte, offset uint8) {
		var extents []extent
		if json.Unmarshal(text, &extents) != nil {
			return
		}
		r := &region{data: []byte("0123456789")}
		file, err := r.file(extents)
		if err != nil {
			return
		}
		var want []byte
		for _, e := range extents {
			want = append(want, r.data[e[0]:e[0]+e[1]]...)
		}
		got, err := io.ReadAll(io.NewSectionReader(file, int64(offset), file.Size()))
		if err != nil || !bytes.Equal(got, want[min(int(offset), len(want)):]) {
			t.Fatalf("%q from %d reads as %q, %v", want, offset, got, err)
		}
	})
}
