package main

import (
	"fmt"
	"strings"

	"mstore/internal/lib/text"
	"mstore/store"
)

// printVerdict prints the result of a check, and returns errDiffers if it failed.
func (a *app) printVerdict(v *store.Verdict) error {
	a.warn(v.Notes)
	v.Problems = append([]store.Problem{}, v.Problems...)
	err := result(a, v, nil, func() {
		for _, p := range v.Problems {
			var place []string
			for _, part := range []string{p.Version, p.File, p.Tensor} {
				if part != "" {
					place = append(place, part)
				}
			}
			if p.Chunk != nil {
				place = append(place, fmt.Sprint("chunk ", *p.Chunk))
			}
			a.printf("%s", strings.Join(append(place, p.Reason), ": "))
		}
		if v.OK {
			a.printf("ok: checked %s", text.Bytes(v.CheckedBytes))
		} else {
			a.printf("failed: %s", text.Count(len(v.Problems), "problem"))
		}
	})
	if err == nil && !v.OK {
		return errDiffers
	}
	return err
}
