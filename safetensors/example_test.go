package safetensors_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"log"
	"strings"

	"mstore/safetensors"
)

func ExampleReadHeader() {
	const json = `{"w":{"dtype":"U8","shape":[2,2],"data_offsets":[0,4]}}`
	content := binary.LittleEndian.AppendUint64(nil, uint64(len(json)))
	content = append(content, json+"\x01\x02\x03\x04"...)

	// An *os.File and its size serve as well.
	header, err := safetensors.ReadHeader(bytes.NewReader(content), int64(len(content)))
	if err != nil {
		log.Fatal(err)
	}
	for _, t := range header.Tensors {
		fmt.Printf("%s %s %v %v\n", t.Name, t.DType, t.Shape, content[t.Offset:t.Offset+t.Size])
	}
	// Output: w U8 [2 2] [1 2 3 4]
}

func ExampleReadIndex() {
	index, err := safetensors.ReadIndex(strings.NewReader(`{"weight_map": {
		"embed.weight": "model-00001-of-00002.safetensors",
		"head.weight": "model-00002-of-00002.safetensors"
	}}`))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(index.Shards())
	// Output: [model-00001-of-00002.safetensors model-00002-of-00002.safetensors]
}
