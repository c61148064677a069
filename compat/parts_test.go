//go:build compat

package compat

import (
	"os"
	"strings"
	"testing"
)

// The first release's gc keeps a part and its base, and drops the part only when it is told to.
func TestFirstReleaseCollectsAroundParts(t *testing.T) {
	h := newHost(t)
	weights, rest := "add tuned "+refs("tuned")+" --part 0/2 --include *.safetensors", "add tuned "+refs("tuned")+" --part 1/2 --include *.json"
	h.first.add("base")
	h.today.run(weights, "--group dropped")
	h.first.run("gc --unfinished")
	if out := h.today.run(rest, "--group dropped"); !strings.Contains(out, "waiting for part 0") {
		t.Fatal("a dropped part still counts:", out)
	}
	h.today.run(weights, "--group kept")
	h.first.run("rm", refs("base"))
	h.first.run("gc")
	h.first.run("repair")
	h.today.run(rest, "--group kept")
	h.first.run("gc")
	h.first.wantSound("tuned")
}

func TestFirstReleaseRefusesAPushedPart(t *testing.T) {
	for name, reach := range remotes {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			h.today.refuses("upgrade", "push", reach(h.first.on("far")), "./base --as m --part 0/2 --group g")
			if packs, _ := os.ReadDir(h.path("far", "packs")); len(packs) > 0 {
				t.Error("data moved before the refusal")
			}
		})
	}
}
