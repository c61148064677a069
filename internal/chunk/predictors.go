package chunk

import (
	"slices"

	"mstore/internal/chunk/codec"
	"mstore/internal/chunk/predict"
	"mstore/internal/chunk/predict/blocks"
	"mstore/internal/chunk/predict/lowrank"
	"mstore/internal/chunk/predict/scaled"
	"mstore/internal/chunk/predict/view"
)

// predictors is the only place outside a predictor's own package that names it. It never changes.
// Where two could derive a tensor, the earlier one does.
var predictors = []predict.Predictor{
	lowrank.Predictor(),
	blocks.Predictor(),
	scaled.Predictor(),
	view.Predictor(), // after the quantisers, so that it does not search for their scales
}

// Predictors returns every kind of recipe.
func Predictors() []predict.Predictor { return slices.Clone(predictors) }

// predictorOf returns nil for a method of the codec's, or an unknown one.
func predictorOf(m codec.Method) *predict.Predictor {
	for i := range predictors {
		if predictors[i].Method == m {
			return &predictors[i]
		}
	}
	return nil
}
