//go:build compat

package compat

import (
	"maps"
	"testing"

	"mstore/internal/testkit/modeltest"
)

func TestFirstReleaseIsReadInPlaceAndRefusesLaterOptions(t *testing.T) {
	for name, reach := range remotes {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			server := h.first.on("far")
			server.add("stranger", "base", "tuned")
			server.run("rm", refs("stranger"))
			remote := "--remote " + reach(server)

			for _, command := range []string{
				"show --json --tensors " + refs("base"), "cat " + refs("tuned") + " config.json", "diff --values " + refs("base", "tuned"), "ls --sort loss " + model,
			} {
				if got, want := h.today.run(command, remote), h.today.on("far").run(command); got != want {
					t.Errorf("%s prints\n%s\nand where the store is\n%s", command, got, want)
				}
			}

			before := h.contentsOf("far")
			for _, command := range []string{
				"prune --keep-last 1 --keep-tag base " + model, "prune --keep-last 1 --slim *.json " + model, "gc --keep-removed 7d",
				"tag " + refs("base", "best"), "label " + refs("base") + " a=b", "protect " + refs("base"), "unprotect " + refs("base"),
				"mv " + model + " other", "log " + model, "undo " + model, "parity", "parity on", "parity off", "upgrade",
			} {
				h.today.refuses("upgrade it", command, remote)
			}
			if !maps.Equal(h.contentsOf("far"), before) {
				t.Error("a refused command changed the store")
			}
			server.wantSound("base", "tuned")
		})
	}
}

// contentsOf returns the SHA-256 of each of a store's packs, records and log entries.
func (h *host) contentsOf(store string) map[string]string {
	contents := map[string]string{}
	for _, folder := range []string{"packs", "versions", "names"} {
		sums, err := modeltest.Sums(h.path(store, folder))
		h.must(err)
		for name, sum := range sums {
			contents[folder+"/"+name] = sum.String()
		}
	}
	return contents
}
