package scripttest

import (
	"github.com/rogpeppe/go-internal/testscript"

	"mstore/internal/testkit/modeltest"
)

// merged DIR SEED RANK saves what `model DIR SEED` does, with a LoRA merged in.
func merged(ts *testscript.TestScript, _ bool, args []string) {
	m := modeltest.New(uint64(number(ts, args[1])), 2, 600).Merged(1, int(number(ts, args[2])))
	ts.Check(m.Save(ts.MkAbs(args[0]), "BF16"))
}
