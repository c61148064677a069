//go:build compat

package compat

import "testing"

func TestMirrorWithTheFirstRelease(t *testing.T) {
	for transport, reach := range remotes {
		t.Run(transport, func(t *testing.T) {
			h := newHost(t)
			old, mirror := h.first.on("old"), h.today.on("mirror")
			old.addFamily()
			mirror.run("mirror ./old ./mirror")
			mirror.wantSound(family...)
			mirror.refuses("has format 1", "mirror ./mirror ./old")
			remote := reach(old)
			mirror.refuses("too old", "mirror ./mirror", remote)
			mirror.refuses("too old", "mirror", remote, "./mirror")
			old.wantSound(family...)
		})
	}
}
