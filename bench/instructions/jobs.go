package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"math/rand/v2"

	"mstore/internal/chunk/codec"
)

const chunkSize = 1 << 20

// A job is to encode or to decode a chunk.
type job struct {
	Name        string
	Encode      bool
	Plain, Base codec.Chunk
	Payload     []byte
}

// allJobs has the weights and steps of the codec's BenchmarkChunk.
func allJobs() []job {
	var decode, encode []job
	for _, kind := range []struct {
		name string
		t    codec.Type
		step float64
	}{
		{"BF16 alone", codec.BF16, 0},
		{"BF16 fine-tune", codec.BF16, 1e-3},
		{"BF16 training step", codec.BF16, 5e-7},
		{"F32 alone", codec.F32, 0},
		{"F32 fine-tune", codec.F32, 1e-3},
	} {
		j := job{Name: "decode " + kind.name, Plain: weights(kind.t, kind.step)}
		if kind.step > 0 {
			j.Base = weights(kind.t, 0)
		}
		j.Payload = new(codec.Coder).Encode(nil, j.Plain, j.Base)
		decode = append(decode, j)
		j.Name, j.Encode = "encode "+kind.name, true
		encode = append(encode, j)
	}
	return append(decode, encode...)
}

// weights returns the same weights every time, each moved by about step.
func weights(t codec.Type, step float64) codec.Chunk {
	r, c := rand.New(rand.NewPCG(1, 0)), codec.Chunk{Type: t}
	for len(c.Data) < chunkSize {
		x := math.Float32bits(float32(0.05*r.NormFloat64() + step*r.NormFloat64()))
		if t == codec.F32 {
			c.Data = binary.LittleEndian.AppendUint32(c.Data, x)
		} else {
			c.Data = binary.LittleEndian.AppendUint16(c.Data, uint16((x+1<<15)>>16))
		}
	}
	return c
}

// do runs the job twice, and checks the result against the host's.
func (j job) do() (err error) {
	var c codec.Coder
	got, want := make([]byte, len(j.Plain.Data)), j.Plain.Data
	once := func() { err = c.Decode(got, j.Payload, j.Base.Data) }
	if j.Encode {
		once, want = func() { got = c.Encode(got[:0], j.Plain, j.Base) }, j.Payload
	}
	once()
	startCounting()
	once()
	stopCounting()
	if err == nil && !bytes.Equal(got, want) {
		return errors.New("arm64 and the host give different bytes")
	}
	return err
}

// These two show in qemu's log by their names.

//go:noinline
func startCounting() {}

//go:noinline
func stopCounting() {}
