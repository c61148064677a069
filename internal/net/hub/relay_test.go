package hub

import (
	"bytes"
	"encoding/json"
	"testing"
)

func FuzzDescription(f *testing.F) {
	f.Add([]byte(`{"sha": "00", "gated": "auto", "siblings": [{"rfilename": "a"}], "config": {"a": [1]}}`))
	f.Add([]byte(`{"private": false, "sha": 1}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		d, err := readDescription(newReplyReader(bytes.NewReader(data)))
		if err != nil {
			return
		}
		// A server writes these into its own reply as they are.
		for key, value := range d.Fields {
			if key == "siblings" || !json.Valid(value) || len(value) > maxKeptField {
				t.Errorf("it keeps %q: %q", key, value)
			}
		}
	})
}
