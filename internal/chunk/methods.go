package chunk

import (
	"slices"

	"mstore/internal/chunk/codec"
)

// Format is the newest store format. Its number says which methods a store may hold.
const Format = 2

// Methods is a set of methods, such as those that a peer reads.
type Methods []codec.Method

// MethodsOf returns the methods that a store or bundle of some format may hold.
func MethodsOf(format int) Methods {
	methods := Methods(codec.Methods())
	for _, p := range predictors {
		if p.Format <= format {
			methods = append(methods, p.Method)
		}
	}
	return methods
}

// Allow reports whether one who reads these methods reads every payload of method m.
// Some payloads hold others, of any of the codec's methods.
func (ms Methods) Allow(m codec.Method) bool {
	if !slices.Contains(ms, m) {
		return false
	}
	if !HasRecipe(m) && !m.Nests() {
		return true
	}
	return !slices.ContainsFunc(codec.Methods(), func(inner codec.Method) bool { return !slices.Contains(ms, inner) })
}

// Known reports whether this release decodes the method.
func Known(m codec.Method) bool { return m.Valid() || HasRecipe(m) }

// HasRecipe reports whether the method is a predictor's.
func HasRecipe(m codec.Method) bool { return predictorOf(m) != nil }

// UsesBase reports whether a payload of the method needs a base.
func UsesBase(m codec.Method) bool { return m.UsesBase() || HasRecipe(m) }

// Derived reports whether the method predicts from another layout, so that a chunk's bases are no relatives of it.
func Derived(m codec.Method) bool {
	p := predictorOf(m)
	return p != nil && !p.Aligned
}

// FormatOf returns the first store format that may hold a known method.
func FormatOf(m codec.Method) int {
	if p := predictorOf(m); p != nil {
		return p.Format
	}
	return 1
}

// RecipeYield says that a predicted copy, which is slower to decode, must save one byte in this many.
const RecipeYield = 16

// WorthARecipe reports whether a predicted copy is small enough beside another.
func WorthARecipe(predicted, other int64) bool { return predicted < other-other/RecipeYield }
