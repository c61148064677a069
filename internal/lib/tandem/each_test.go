package tandem

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"sync/atomic"
	"testing"

	"mstore/merkle"
)

func TestEachHashesEveryMessageOnce(t *testing.T) {
	const count, largest = 200, 7 * (minLen + 1)
	message := func(i int) []byte { return bytes.Repeat([]byte{byte(i)}, i%8*(minLen+1)) }
	var seen [count]atomic.Int32
	m := Messages[struct{}]{Count: count, Largest: largest}
	m.Read = func(_ *struct{}, i int, buf []byte) ([]byte, error) { return append(buf[:0], message(i)...), nil }
	m.Hashed = func(_ *struct{}, i int, data []byte, sum merkle.ID) error {
		if !bytes.Equal(data, message(i)) || sum != sha256.Sum256(data) {
			t.Errorf("message %d comes with other bytes, or another sum", i)
		}
		seen[i].Add(1)
		return nil
	}
	if err := Each(t.Context(), m); err != nil {
		t.Fatal(err)
	}
	for i := range seen {
		if got, want := int(seen[i].Load()), min(1, len(message(i))); got != want {
			t.Errorf("message %d came %d times, want %d", i, got, want)
		}
	}

	planted := errors.New("planted")
	m.Count = 1 << 30
	m.Hashed = func(*struct{}, int, []byte, merkle.ID) error { return planted }
	if err := Each(t.Context(), m); !errors.Is(err, planted) {
		t.Errorf("Each ends with %v", err)
	}
}
