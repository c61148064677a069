package transport

import (
	"bufio"
	"bytes"
	"errors"
	"strings"
	"testing"

	"mstore/internal/lib/fault"
	"mstore/internal/net/wire"
)

func TestLaterProtocolIsTooNew(t *testing.T) {
	for version, tooNew := range map[string]bool{"2": true, "10": true, "0": false, "x": false} {
		err := awaitGreeting(bufio.NewReader(strings.NewReader("Welcome\n" + greeting + version + "\n")))
		if err == nil || errors.Is(err, fault.ErrTooNew) != tooNew {
			t.Errorf("a server of protocol %s gives %v", version, err)
		}
	}
	var out bytes.Buffer
	if err := ServeStream(t.Context(), nil, strings.NewReader("2 resolve\n"), &out); err != nil {
		t.Fatal(err)
	}
	reply := bufio.NewReader(&out)
	if err := awaitGreeting(reply); err != nil {
		t.Fatal(err)
	}
	if err := wire.NewReader(reply).Drain(); !errors.Is(err, fault.ErrTooNew) {
		t.Errorf("a client of protocol 2 hears %v", err)
	}
}
