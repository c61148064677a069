package store

// A Verdict is the result of checking data.
type Verdict struct {
	OK           bool      `json:"ok"`
	Problems     []Problem `json:"problems"`
	CheckedBytes int64     `json:"checked_bytes"`
	Notes        []string  `json:"notes,omitempty"`
}

// A Problem is one thing that is wrong, placed as closely as it can be. Fields that do not apply are empty.
type Problem struct {
	Version string `json:"version"` // a ref
	File    string `json:"file"`
	Tensor  string `json:"tensor"`
	Chunk   *int   `json:"chunk"` // the index within the tensor
	Reason  string `json:"reason"`
}
