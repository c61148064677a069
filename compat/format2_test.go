//go:build compat

package compat

import (
	"archive/tar"
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"net/http"
	"os"
	"slices"
	"testing"

	"mstore/internal/testkit/modeltest"
)

var (
	derivedCopies = []string{"int8", "transposed", "fused"} // of base, which a store of format 2 keeps as recipes
	containers    = []string{"npy", "tar"}                  // which take scheme 2 in a store of format 2
	format2Models = slices.Concat(derivedCopies, containers)
)

func (h *host) writeFormat2Models() {
	base := baseModel()
	h.must(base.Transposed().Save(h.path("transposed"), "BF16"))
	fused := modeltest.Model{{Name: "fused.weight", Shape: []int{1200, 512}, Values: slices.Concat(base[1].Values, base[3].Values)}}
	h.must(fused.Save(h.path("fused"), "BF16"))

	h.write("int8/model.safetensors", quantised(base.Rounded()[1]))

	header := fmt.Sprintf("%-117s\n", "{'descr': '<f4', 'fortran_order': False, 'shape': (600, 512), }")
	npy := binary.LittleEndian.AppendUint16([]byte("\x93NUMPY\x01\x00"), uint16(len(header)))
	npy, err := binary.Append(append(npy, header...), binary.LittleEndian, base[1].Values)
	h.must(err)
	h.write("npy/weights.npy", string(npy))

	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	h.must(w.AddFS(os.DirFS(h.path("tuned"))))
	h.must(w.Close())
	h.write("tar/model.tar", archive.String())
}

// quantised returns a safetensors file with a matrix as 8-bit codes, and a scale for each row.
func quantised(t modeltest.Tensor) string {
	var codes, scales []byte
	for row := range slices.Chunk(t.Values, t.Shape[1]) {
		scale := max(slices.Max(row), -slices.Min(row)) / 127
		scales = binary.LittleEndian.AppendUint32(scales, math.Float32bits(scale))
		for _, v := range row {
			codes = append(codes, byte(int8(math.RoundToEven(float64(v/scale)))))
		}
	}
	header := fmt.Sprintf(`{"%[1]s_scale":{"dtype":"F32","shape":[%[2]d,1],"data_offsets":[0,%[4]d]},`+
		`"%[1]s":{"dtype":"I8","shape":[%[2]d,%[3]d],"data_offsets":[%[4]d,%[5]d]}}`,
		t.Name, t.Shape[0], t.Shape[1], len(scales), len(scales)+len(codes))
	return string(slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), []byte(header), scales, codes))
}

// addFormat2Models adds them to a store that has base, and makes sure that they do use format 2.
func (p program) addFormat2Models() {
	p.Helper()
	p.writeFormat2Models()
	for _, tag := range derivedCopies {
		if stored := p.number(p.run("add --json", tag, refs(tag)), "stored_bytes"); stored > 50_000 {
			p.Fatalf("%s takes %v bytes, so it is not stored by recipes", tag, stored)
		}
	}
	for _, tag := range containers {
		if root := p.run("add -q", tag, refs(tag)); root == p.first.run("show -q ./"+tag) {
			p.Fatalf("%s has the root that the first release gives it, so it is not of scheme 2", tag)
		}
	}
}

func TestDerivedCopiesReachTheFirstRelease(t *testing.T) {
	for transport, reach := range remotes {
		t.Run(transport, func(t *testing.T) {
			h, tags := newHost(t), append([]string{"base"}, derivedCopies...)
			h.today.add("base")
			h.today.addFormat2Models()

			client, remote := h.first.on("client"), reach(h.today)
			client.run("pull", remote, refs(tags...))
			client.wantSound(tags...)
			h.first.on("none").run("pull", remote, refs("transposed"), "-o out --seed ./base")
			modeltest.WantSame(t, h.path("out"), h.path("transposed"))

			server := h.first.on("server")
			server.add("stranger")
			h.today.run("push", reach(server), refs(tags...))
			server.wantSound(tags...)

			// A store of format 1 gets nothing of format 2 from a server of today's either.
			shared := h.first.on("shared")
			shared.add("stranger")
			h.today.run("push", reach(h.today.on("shared")), refs(tags...))
			shared.wantSound(tags...)
		})
	}
}

func TestBundlesWithDerivedCopies(t *testing.T) {
	h, tags := newHost(t), append([]string{"base"}, derivedCopies...)
	h.today.add("base")
	h.today.addFormat2Models()
	h.today.run("save", refs(tags...), "-o new")
	h.today.run("save", refs(tags...), "-o old --format 1")
	loader := h.first.on("loader")
	loader.add("stranger")
	loader.refuses("upgrade mstore", "load new")
	loader.wantSound("stranger")
	loader.run("load old")
	loader.wantSound(tags...)

	h.first.on("shared").add("stranger")
	h.today.on("shared").run("load new")
	h.first.on("shared").wantSound(tags...)
}

// The first release cannot derive a root of scheme 2, so its verify would take such a version for damage.
func TestScheme2StaysOutOfStoresOfFormat1(t *testing.T) {
	for transport, reach := range remotes {
		t.Run(transport, func(t *testing.T) {
			h := newHost(t)
			h.today.add("base")
			h.today.addFormat2Models()
			old := h.first.on("old")
			old.add("stranger")
			toToday, toFirst, toShared := reach(h.today), reach(old), reach(h.today.on("old"))
			for _, tag := range containers {
				old.refuses("only scheme 1", "pull", toToday, refs(tag))
				h.today.on("old").refuses("upgrade", "pull", toToday, refs(tag))
				h.today.refuses("upgrade", "push", toFirst, refs(tag))
				h.today.refuses("upgrade", "push", toShared, refs(tag))
				h.today.refuses("format 1", "save --format 1 -o", tag+"-bundle", refs(tag))

				// As a plain folder it can go, under scheme 1.
				h.today.run("push", toFirst, "./"+tag, "--as", refs(tag))
			}
			old.wantSound(containers...)
		})
	}
}

func TestScheme1RootsOfNewContainersStillHold(t *testing.T) {
	h := newHost(t)
	h.writeFormat2Models()
	old := h.first.on("old")
	for _, tag := range containers {
		root := old.run("add -q", tag, refs(tag))
		h.today.run("verify ./"+tag, "--root", root)
		h.today.run("add", tag, "expected --expect", root)
		h.today.run("pull ./old", refs(tag))
		h.today.run("verify", refs(tag), "./"+tag)
	}
	h.today.wantSound(containers...)
	h.today.on("old").run("upgrade")
	h.today.on("old").wantSound(containers...)
}

// A server of the first release reads the store's format only when it starts. After an upgrade
// it may refuse any request, but must never give wrong bytes, mark a pack or delete one.
func TestRunningServerOfTheFirstReleaseDoesNoHarm(t *testing.T) {
	h := newHost(t)
	h.first.addFamily()
	h.first.add("stranger")
	address := h.first.serve()
	client := h.first.on("client")
	client.run("pull", address, refs("tuned"))
	client.run("verify --remote", address)

	h.today.run("upgrade")
	h.today.addFormat2Models()
	h.today.run("rm", refs("base")) // which only recipes and deltas need from here on
	h.today.run("parity on")
	kept := slices.Concat(family[1:], format2Models)
	packs, err := modeltest.Sums(h.path("store", "packs"))
	h.must(err)

	for _, asker := range []program{client, h.today.on("todays-client")} {
		for _, tag := range kept {
			out := t.TempDir()
			if asker.try("pull", address, refs(tag), "-o", out).code == 0 {
				modeltest.WantSame(t, out, h.path(tag))
			}
			asker.try("pull", address, refs(tag))
			asker.try("verify", refs(tag), "--remote", address)
			h.wantRightOrRefused(address, tag)
		}
		// What it acknowledges must be there, even if it has chunks in common with what it cannot read.
		tag := asker.name + "-pushed"
		h.must(baseModel().Tune(uint64(len(kept)), 2e-4, "embed.weight").Save(h.path(tag), "BF16"))
		h.must(os.Link(h.path("transposed", "model.safetensors"), h.path(tag, "transposed.safetensors")))
		asker.add(tag)
		if asker.try("push", address, refs(tag)).code == 0 {
			kept = append(kept, tag)
		}
		for _, command := range []string{"ls", "du", "rm " + refs("stranger"), "prune -n --keep-last 1 " + model} {
			asker.try(command, "--remote", address)
		}
		for _, command := range []string{"verify", "gc", "gc --unfinished"} {
			asker.refuses("upgrade", command, "--remote", address)
		}
		asker.wantSound(tag)
	}
	for _, page := range []string{"/", "/-/model?name=" + model, "/-/version?ref=" + refs("fused"), "/-/diff?a=" + refs("tuned") + "&b=" + refs("transposed")} {
		h.request(http.MethodGet, address+page, "")
	}

	after, err := modeltest.Sums(h.path("store", "packs"))
	h.must(err)
	for name, sum := range packs {
		if after[name] != sum {
			t.Errorf("pack %s was deleted or changed", name)
		}
	}
	h.today.wantSound(kept...)
	h.today.run("gc")
	h.today.wantSound(kept...)
}

// wantRightOrRefused downloads each file of a tag through the Hub API.
func (h *host) wantRightOrRefused(address, tag string) {
	h.Helper()
	h.request(http.MethodGet, address+"/api/models/"+model+"/revision/"+tag, "")
	files, err := os.ReadDir(h.path(tag))
	h.must(err)
	for _, f := range files {
		want, err := os.ReadFile(h.path(tag, f.Name()))
		h.must(err)
		status, got := h.request(http.MethodGet, address+"/"+model+"/resolve/"+tag+"/"+f.Name(), "")
		if status == http.StatusOK && !bytes.Equal(got, want) {
			h.Errorf("%s of %s came wrong", f.Name(), tag)
		}
	}
}
