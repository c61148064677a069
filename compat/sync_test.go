//go:build compat

package compat

import (
	"strings"
	"testing"

	"mstore/internal/testkit/modeltest"
)

// eachPairing runs test for each transport, with each release as the client of the other.
// The client has the family. Today's side has a store of each format.
func eachPairing(t *testing.T, test func(client, server program, remote string)) {
	for transport, reach := range remotes {
		for _, clientName := range []string{"first", "today"} {
			for _, format := range []string{"1", "2"} {
				t.Run(transport+"/client "+clientName+"/format "+format, func(t *testing.T) {
					h := newHost(t)
					client, server, todays := h.first.on("client"), h.today.on("server"), "server"
					if clientName == "today" {
						client, server, todays = h.today.on("client"), h.first.on("server"), "client"
					}
					if format == "1" {
						h.first.on(todays).add("stranger")
					}
					server.add("stranger")
					client.addFamily()
					test(client, server, reach(server))
				})
			}
		}
	}
}

// wantSmall demands that a transfer, which was run with --json, sent only a delta.
func (h *host) wantSmall(output string, limit float64) {
	h.Helper()
	if sent := h.number(output, "incremental_sync_bytes"); sent > limit {
		h.Errorf("%v bytes were sent, want at most %v", sent, limit)
	}
}

func TestEachReleaseIsAClientOfTheOther(t *testing.T) {
	eachPairing(t, func(client, server program, remote string) {
		const smallDelta = 100_000 // of a model of 2.5 MB
		client.run("estimate", refs("base"), "--to", remote)
		client.run("push", remote, refs("base"))
		client.wantSmall(client.run("push --json", remote, refs("lora")), smallDelta)
		client.wantSmall(client.run("push --json", remote, refs("step")), smallDelta)
		client.run("push", remote, "./tuned --base ./base --as", refs("tuned"))
		server.wantSound(family...)

		puller := client.on("puller")
		puller.run("pull", remote, refs("base"))
		puller.run("estimate", refs("tuned"), "--exact --from", remote)
		puller.wantSmall(puller.run("pull --json", remote, refs("lora")), smallDelta)
		puller.run("pull", remote, refs("tuned", "step"))
		puller.wantSound(family...)
		client.on("none").wantSmall(client.on("none").run("pull --json", remote, refs("step"), "-o out --seed ./base"), smallDelta)
		modeltest.WantSame(client.T, client.path("out"), client.path("step"))

		puller.damageLargestPack()
		puller.run("repair --from", remote)
		puller.wantSound(family...)

		if got, want := client.run("ls -q", model, "--remote", remote), server.run("ls -q", model); got != want {
			client.Errorf("the client lists\n%s, and the server\n%s", got, want)
		}
		for _, command := range []string{"du", "verify", "rm " + refs("stranger"), "prune -n --keep-last 1 " + model, "gc"} {
			client.run(command, "--remote", remote)
		}
		client.refuses("stranger", "pull", remote, refs("stranger"))
		server.wantSound(family...)
	})
}

func TestEachReleaseImportsFromTheOthersHub(t *testing.T) {
	h := newHost(t)
	for _, pair := range [][2]program{{h.first, h.today}, {h.today, h.first}} {
		server, client := pair[0].on(pair[0].name+"-server"), pair[1].on(pair[1].name+"-client")
		server.add("base", "tuned")
		client.hub = server.serve()
		for _, tag := range []string{"base", "tuned"} {
			root := client.run("import -q hf://"+model+"@"+tag, refs(tag))
			if want := server.run("show -q", refs(tag)); strings.TrimSpace(root) != strings.TrimSpace(want) {
				t.Errorf("%s came as %s, want %s", tag, root, want)
			}
		}
		client.wantSound("base", "tuned")
	}
}
