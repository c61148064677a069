//go:build compat

package compat

import "testing"

func TestPathWithoutItsBaseReachesEachRelease(t *testing.T) {
	eachPairing(t, func(client, server program, remote string) {
		client.run("push", remote, refs("base"))
		client.run("push", remote, "./tuned --as", refs("tuned"))
		server.wantSound("base", "tuned")
	})
}
