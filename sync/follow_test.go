package sync

import (
	"errors"
	"io"
	"testing"

	"mstore/store"
)

func TestFollowRefusesANegativeKeep(t *testing.T) {
	s := newScene(t)
	err := s.serving(s.sender, "", nil).Follow(t.Context(), "tuned", s.dir+"-link", FollowOptions{Keep: -1}, func(Update) error { return io.EOF })
	if !errors.Is(err, store.ErrUsage) {
		t.Errorf("following gives %v", err)
	}
}
