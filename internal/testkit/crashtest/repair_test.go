package crashtest

import (
	"context"
	"fmt"
	"maps"
	"testing"

	"mstore/internal/repo/claim"
	"mstore/store"
)

// verifiesWithNoNote demands that verify has not even a note.
func verifiesWithNoNote(ctx context.Context, s *store.Store) error {
	v, err := s.Verify(ctx, "", store.VerifyOptions{ReadOnly: true})
	if err == nil && len(v.Problems)+len(v.Notes) > 0 {
		return fmt.Errorf("verify: %+v %v", v.Problems, v.Notes)
	}
	return err
}

// TestSecondRepairLasts kills a repair before each fsync of a folder. The next one
// may find nothing left to do, and must still make the work of the first durable.
// Each store has one harm, lest the cure of another sync its folder by the way.
func TestSecondRepairLasts(t *testing.T) {
	t.Parallel()
	unused := from(add("other"), rm("other"))()
	start := from(add("m:base"))()
	garbage := func(folder, file string) image {
		img := maps.Clone(start)
		img[folder+"/"], img[folder+"/"+file] = nil, []byte("garbage")
		return img
	}
	want := start.state()
	for harm, img := range map[string]image{
		"pack":          start.with(start.under("packs")[0], scribbled(2000)),
		"format file":   start.with("format", scribbled(10)),
		"log entry":     start.with("names/@m@/00000001", scribbled(10)),
		"lost entry":    start.with("names/@m@/00000001", deleted),
		"record":        start.with(start.under("versions")[0], scribbled(10)),
		"unused record": unused.then(add("m:base")).with(unused.under("versions")[0], scribbled(10)),
		"claim":         garbage("claims", "0123456789abcdef.0"),
		"delete list":   garbage("deletes", claim.NewDeleteListName()),
	} {
		t.Run(harm, func(t *testing.T) {
			t.Parallel()
			if img.check(verifiesWithNoNote) == nil {
				t.Fatal("the store is not harmed")
			}
			for n := 0; ; n++ {
				dir, remove := img.write()
				defer remove()
				d, f := newDisk(dir), killAt(n, syncsFolder)
				err := repair("base").on(dir, f.over(d.step))
				if f.hit == nil {
					if err != nil || n == 0 {
						t.Errorf("after %d kills, an undisturbed repair gave %v", n, err)
					}
					return
				}
				err = repair("base").on(dir, d.step)
				if err == nil {
					err = d.image(dropAll, nil).check(inTurn(verifiesWithNoNote, holds(want)))
				}
				if err != nil {
					t.Errorf("killed at fsync %d, of %s: %v", n, f.hit.Name, err)
				}
			}
		})
	}
}
