package session

import (
	"testing"
	"time"
)

func TestASealEnds(t *testing.T) {
	if secret, ok := unseal(seal("token", time.Now().Add(time.Hour))); !ok || secret != "token" {
		t.Errorf("got %q, %v", secret, ok)
	}
	if _, ok := unseal(seal("token", time.Now())); ok {
		t.Error("a session outlasts its end")
	}
}

func FuzzUnseal(f *testing.F) {
	f.Add("")
	f.Add(seal("token", time.Now().Add(time.Hour))[1:])
	f.Fuzz(func(t *testing.T, value string) {
		if secret, ok := unseal(value); ok && secret != "token" {
			t.Errorf("%q opens as %q", value, secret)
		}
	})
}
