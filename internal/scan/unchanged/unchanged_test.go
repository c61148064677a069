package unchanged

import (
	"encoding/json"
	"reflect"
	"testing"
)

func FuzzParse(f *testing.F) {
	f.Add([]byte(`{"files":{"a":{"device":1,"inode":2,"size":3,"modified":4,"changed":5}}}`))
	f.Add([]byte(`{"root":"00","files":[]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		r := parse(data)
		again, err := json.Marshal(r)
		if err != nil || !reflect.DeepEqual(parse(again), r) {
			t.Fatalf("%+v is written as %s: %v", r, again, err)
		}
	})
}
