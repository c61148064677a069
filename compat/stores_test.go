//go:build compat

package compat

import (
	"maps"
	"testing"

	"mstore/internal/testkit/modeltest"
)

func TestStoreOfTheFirstReleaseOpensAndUpgrades(t *testing.T) {
	h := newHost(t)
	h.first.addFamily()
	h.first.add("stranger")
	h.first.run("rm", refs("stranger"))
	h.first.run("gc")
	h.first.damageLargestPack()
	h.first.try("verify")
	h.first.run("repair --from ./base")
	listed := h.first.run("ls -q", model)
	for _, step := range []string{"ls", "upgrade"} {
		h.today.run(step)
		h.today.wantSound(family...)
		if got := h.today.run("ls -q", model); got != listed {
			t.Errorf("after %s the versions are\n%s, want\n%s", step, got, listed)
		}
	}
}

func TestRootsAndAttestationsAgree(t *testing.T) {
	h := newHost(t)
	h.writeKeys()
	root := h.first.run("show -q ./base")
	if got := h.today.run("add -q base", refs("base")); got != root {
		t.Errorf("the root is %s, and was %s", got, root)
	}
	for _, pair := range [][2]program{{h.first.on("old"), h.today}, {h.today, h.first.on("old")}} {
		maker, checker := pair[0], pair[1]
		name := maker.name
		maker.add("base")
		maker.run("manifest ./base -o", name+".json")
		checker.run("verify ./base --root", root, "--manifest", name+".json")
		maker.run("sign ./base --key key.pem -o", name+".sig")
		checker.run("verify ./base --key key.pub --signature", name+".sig")
		h.write(name+".proof", maker.run("prove ./base --tensor embed.weight --chunk 1 --data", name+".bin"))
		checker.run("verify-proof", name+".proof", name+".bin", "--root", root)
		maker.run("release", refs("base"), "-o", name+"-release")
		checker.run("release verify", name+"-release", "--root", root)
	}
}

// saveAndLoad moves the family in two bundles, the second of which needs the first.
func saveAndLoad(saver, loader program, flags string) {
	saver.addFamily()
	saver.run("save", refs("base"), "-o whole --split 1MB", flags)
	saver.run("save", refs(family[1:]...), "--since", refs("base"), "-o since", flags)
	loader.run("load whole")
	loader.run("load since")
	loader.wantSound(family...)
}

func TestBundlesOfTheFirstReleaseLoad(t *testing.T) {
	h := newHost(t)
	saveAndLoad(h.first, h.today.on("loaded"), "")
}

func TestFirstReleaseLoadsBundlesOfFormat1(t *testing.T) {
	h := newHost(t)
	saveAndLoad(h.today, h.first.on("loaded"), "--format 1")
}

func TestFormat1StoreStaysUsableByTheFirstRelease(t *testing.T) {
	h := newHost(t)
	h.writeFormat2Models()
	h.first.add("base")
	other := h.today.on("other")
	other.add("base", "step", "stranger", "transposed", "fused")
	today := h.today
	today.hub = other.serve()
	held := []string{"base"}
	for _, step := range []struct{ command, adds string }{
		{"add tuned " + refs("tuned"), "tuned"},
		{"add lora " + refs("lora"), "lora"},
		{"add fused " + refs("fused"), "fused"},
		{"add int8 " + refs("int8"), "int8"},
		{"add npy " + refs("npy"), "npy"},
		{"add tar " + refs("tar"), "tar"},
		{"import hf://" + model + "@step " + refs("step"), "step"},
		{"pull ./other " + refs("transposed"), "transposed"},
		{"pull " + today.hub + " " + refs("stranger"), ""},
		{"optimize", ""},
		{"rm " + refs("stranger"), ""},
		{"gc", ""},
		{"parity on", ""},
	} {
		today.run(step.command)
		if step.adds != "" {
			held = append(held, step.adds)
		}
		h.first.wantSound(held[len(held)-1])
	}
	today.damageLargestPack()
	today.run("repair")
	h.first.wantSound(held...)
}

func TestFirstReleaseWorksOnAStoreWithParity(t *testing.T) {
	h := newHost(t)
	h.first.add("base", "stranger")
	h.today.run("parity on")
	h.first.addFamily()
	h.first.run("rm", refs("stranger"))
	h.first.run("gc")
	h.first.run("repair")
	h.first.wantSound(family...)
	h.today.wantSound(family...)

	// Today's release catches up with the packs that were written and deleted behind its back.
	h.today.run("parity on")
	h.today.run("gc")
	h.today.damageLargestPack()
	h.today.run("repair")
	h.first.wantSound(family...)
}

func TestFirstReleaseRefusesAStoreOfFormat2(t *testing.T) {
	for name, create := range map[string]func(h *host){
		"new": func(h *host) { h.today.add("base") },
		"upgraded": func(h *host) {
			h.first.add("base")
			h.today.run("upgrade")
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			create(h)
			other := h.first.on("other")
			other.add("tuned")
			other.run("save", model, "-o bundle")
			before, err := modeltest.Sums(h.path("store"))
			h.must(err)
			for _, command := range []string{
				"ls", "du", "verify", "gc", "repair", "optimize", "load bundle", "serve --listen 127.0.0.1:0",
				"add tuned " + model, "checkout " + model + " out", "rm --all " + model, "tag " + model + " copy", "pull ./other " + model,
			} {
				h.first.refuses("upgrade mstore", command)
			}
			other.refuses("upgrade mstore", "push ./store", model)
			other.refuses("upgrade mstore", "push", remotes["ssh"](h.first), model)
			after, err := modeltest.Sums(h.path("store"))
			h.must(err)
			if !maps.Equal(before, after) {
				t.Errorf("the store had %v, and has %v", before, after)
			}
			h.today.wantSound("base")
		})
	}
}
