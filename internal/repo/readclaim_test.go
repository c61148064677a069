package repo

import (
	"maps"
	"slices"
	"testing"
	"time"

	"mstore/internal/net/link"
	"mstore/internal/repo/backend"
	"mstore/internal/repo/claim"
	"mstore/internal/repo/pack"
)

func TestReadClaimIsReplacedSafely(t *testing.T) {
	ctx := t.Context()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	r, err := Open(ctx, t.TempDir(), link.Dialer{})
	check(err)
	defer r.Close()
	check(r.Create(ctx))
	c := r.NewReadClaim(ctx, check)
	open := func(name pack.Name) (release func()) {
		release, _ = c.use(r.View(ctx), map[pack.Name]bool{name: true}, nil)
		return release
	}
	var claims map[string]claim.Claim
	want := func(when string, numbers ...string) {
		t.Helper()
		claims, err = claim.ReadClaims(ctx, r.backend)
		check(err)
		for i := range numbers {
			numbers[i] = c.owner.String() + "." + numbers[i]
		}
		if got := slices.Sorted(maps.Keys(claims)); !slices.Equal(got, numbers) {
			t.Fatalf("%s: the claims are %q, want %q", when, got, numbers)
		}
	}

	closeFirst := open(pack.Name{1})
	c.Tidy()
	want("with one file open", "0")
	closeSecond := open(pack.Name{2})
	want("with two", "1")

	list := claim.DeleteDir + "/" + claim.NewDeleteListName()
	check(backend.PutSealed(ctx, r.backend, list, claim.DeleteList{Packs: []pack.Name{{1}}}))
	closeSecond()
	c.Tidy()
	want("beside a gc that may have listed only the old claim", "1", "2")
	check(r.backend.Delete(ctx, list))
	c.tried = c.tried.Add(-2 * renewAfter)
	c.Tidy()
	want("after a renewal", "3")

	for _, elsewhere := range claims {
		elsewhere.Host = "another"
		fresh := elsewhere.Abandoned()
		elsewhere.Time = elsewhere.Time.Add(-claim.ReadLife - time.Minute)
		if fresh || !elsewhere.Abandoned() || !slices.Equal(elsewhere.Packs, []pack.Name{{1}}) {
			t.Errorf("the claim on %v does not last for one day on another host", elsewhere.Packs)
		}
	}
	closeFirst()
	c.Tidy()
	want("with no file open")
}
