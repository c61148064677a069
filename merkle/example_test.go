package merkle_test

import (
	"fmt"
	"log"
	"strings"

	"mstore/merkle"
)

// Two versions that differ in one tensor.
func ExampleCompare() {
	version := func(bias string) (merkle.NodeMap, merkle.ID) {
		v := &merkle.Version{Sets: []merkle.Set{{Name: "model"}}}
		for name, data := range map[string]string{"layers.0.weight": "abcd", "layers.1.bias": bias} {
			t := &merkle.Tensor{DType: "U8", Shape: []uint64{4}, Size: 4}
			t.Chunks = []merkle.Chunk{{ID: merkle.Sum([]byte(data)), Size: 4}}
			v.Sets[0].Tensors = append(v.Sets[0].Tensors, merkle.Named{Name: name, Tensor: t})
		}
		nodes, err := merkle.Build(v)
		if err != nil {
			log.Fatal(err)
		}
		return nodes, v.Root
	}
	aNodes, a := version("0000")
	bNodes, b := version("0001")

	d, err := merkle.Compare(aNodes, a, bNodes, b)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(d.ChangedLayers, d.ChunkChanges, d.ChangePercentage)
	// Output: [layers.1] map[layers.1.bias:[0]] 50
}

// Whoever trusts the root can check one tensor without the rest of the model.
func ExampleProve() {
	t := &merkle.Tensor{DType: "U8", Shape: []uint64{4}, Size: 4, Chunks: []merkle.Chunk{{ID: merkle.Sum([]byte("abcd")), Size: 4}}}
	v := &merkle.Version{Sets: []merkle.Set{{Name: "model", Tensors: []merkle.Named{{Name: "norm.weight", Tensor: t}}}}}
	nodes, err := merkle.Build(v)
	if err != nil {
		log.Fatal(err)
	}
	proof, err := merkle.Prove(nodes, v.Root, "model", "norm.weight", nil)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(proof.Verify(v.Root, strings.NewReader("abcd")))
	fmt.Println(proof.Verify(v.Root, strings.NewReader("abce")))
	// Output:
	// <nil>
	// the proof is sound, but the data differs
}
