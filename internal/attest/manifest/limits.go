package manifest

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/text"
)

// The largest documents that are read.
const (
	MaxSize      = 256 << 20 // a manifest or signature of about 750,000 tensors
	MaxProofSize = 4 << 20   // a proof takes a few kilobytes
	MaxKeySize   = 1 << 20
)

// ReadText returns a file in UTF-8, whatever byte order mark it has. One of over
// limit bytes is refused unread, as too large for what, such as "a key".
func ReadText(path string, limit int64, what string) ([]byte, fs.FileInfo, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, nil, fault.WithHint(err, "check the path")
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, nil, err
	} else if info.IsDir() {
		return nil, nil, fault.Errorf(fault.ErrUsage, "%s is a folder: name a file", path)
	}
	if info.Size() <= limit { // a pipe has no size, and UTF-16 may grow
		data := bytes.NewBuffer(make([]byte, 0, info.Size()+bytes.MinRead))
		n, err := data.ReadFrom(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), limit+1))
		if err != nil || n <= limit {
			return data.Bytes(), info, err
		}
	}
	err = fault.Errorf(fault.ErrUsage, "%s is over %s, which is too large for %s", path, text.Bytes(limit), what)
	return nil, nil, fault.WithHint(err, "check the path, and the order of the arguments")
}

// maxGrowth is how many times its size a document may take once it is decoded.
const maxGrowth = 4

// Unmarshal is [json.Unmarshal] for a document from elsewhere. It first refuses
// one with more values than any real document of its size has: an object of three
// bytes, "{},", would become a row of 150. A real row is mostly its SHA-256.
func Unmarshal[T any](data []byte, into *T, opts ...json.Options) error {
	const rowCost, stringCost, otherCost, allowance = 160, 24, 8, 1 << 20
	budget := maxGrowth*int64(len(data)) + allowance
	dec := jsontext.NewDecoder(bytes.NewBuffer(data), jsontext.AllowDuplicateNames(true))
	for budget >= 0 {
		token, err := dec.ReadToken()
		if err != nil { // the end, or a fault that is about to be met again
			return json.Unmarshal(data, into, opts...)
		}
		switch token.Kind() {
		case '{', 'n':
			budget -= rowCost
		case '"':
			budget -= stringCost
		case '}', ']':
		default:
			budget -= otherCost
		}
	}
	return errors.New("it has too many empty or tiny values")
}
