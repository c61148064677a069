package blocks

import (
	"bytes"
	"encoding/binary"
	"math/bits"

	"mstore/internal/chunk/codec"
	"mstore/internal/lib/varbuf"
	"mstore/internal/lib/work"
)

// Numbers that are spread alike share a stream, and each stream has its own entropy code.
const (
	lowBitsStream    = 0                                // the bits of large numbers that their symbols leave out
	gapBitsStream    = 1                                // those of gaps, which the decoder reads ahead
	gapStream        = 2                                // from one missed code to the next
	codeStream       = 3                                // by how much it is missed
	signStream       = 4                                // whether a scale or a min has the other sign
	scaleStreams     = 5                                // two: with the sign that was guessed, and with the other
	minStreams       = 7                                // the same
	factorSignStream = 9                                // whether a factor has the other sign
	flippedStream    = 10                               // the size of such a factor
	factorStreams    = 11                               // by class
	minFactorStreams = factorStreams + factorClasses    // by class
	denseStreams     = minFactorStreams + factorClasses // by the distance to the next level's values
	streamCount      = denseStreams + distanceClasses
)

// streams carry a chunk's misses. The same calls write them or read them, so that the encoder
// and the decoder are one piece of code. A stream reads as zeros past its end.
type streams struct {
	writing        bool
	written        [streamCount][]byte
	unread         [streamCount][]byte    // parts of decoded
	bitsDone       [gapBitsStream + 1]int // how many have been written or read
	coded, decoded []byte
}

func (s *streams) reset(writing bool) {
	s.writing, s.unread, s.bitsDone = writing, [streamCount][]byte{}, [gapBitsStream + 1]int{}
	for i := range s.written {
		s.written[i] = s.written[i][:0]
	}
}

// symbol writes b and returns it, or returns the next symbol.
func (s *streams) symbol(stream int, b byte) byte {
	if s.writing {
		s.written[stream] = append(s.written[stream], b)
		return b
	}
	unread := s.unread[stream]
	if len(unread) == 0 {
		return 0
	}
	s.unread[stream] = unread[1:]
	return unread[0]
}

func (s *streams) flag(stream int, set bool) bool {
	var b byte
	if set {
		b = 1
	}
	return s.symbol(stream, b) != 0
}

// number carries n, which is under 2^24. Its symbol tells its length and its top four bits.
func (s *streams) number(stream int, n uint32) uint32 {
	low := max(bits.Len32(n)-4, 0)
	symbol := s.symbol(stream, byte(8*low)+byte(n>>low))
	if symbol < 16 {
		return uint32(symbol)
	}
	low = min(int(symbol/8)-1, 20)
	bitStream := lowBitsStream
	if stream == gapStream {
		bitStream = gapBitsStream
	}
	return uint32(8+symbol%8)<<low | s.plainBits(bitStream, n&(1<<low-1), low)
}

// plainBits carries n, which has count bits, as it is.
func (s *streams) plainBits(stream int, n uint32, count int) uint32 {
	data, at, shift := s.unread[stream], s.bitsDone[stream]/8, s.bitsDone[stream]%8
	if s.writing {
		data = s.written[stream]
	}
	s.bitsDone[stream] += count
	var word [4]byte
	copy(word[:], data[min(at, len(data)):])
	if s.writing {
		data = le.AppendUint32(data[:at], le.Uint32(word[:])|n<<shift)
		s.written[stream] = data
		return n
	}
	return le.Uint32(word[:]) >> shift & (1<<count - 1)
}

// against carries actual as its difference from guess.
func (s *streams) against(stream, guess, actual int) int {
	var folded uint32 // 0, -1, 1, -2 and so on count as 0, 1, 2, 3
	if s.writing {
		miss := int32(actual - guess)
		folded = uint32(miss<<1 ^ miss>>31)
	}
	folded = s.number(stream, folded)
	return guess + (int(folded>>1) ^ -int(folded&1))
}

// appendTo appends the streams that hold anything but zeros.
func (s *streams) appendTo(dst []byte, c *codec.Coder) []byte {
	for i, symbols := range s.written {
		symbols = bytes.TrimRight(symbols, "\x00")
		if len(symbols) == 0 {
			continue
		}
		s.coded = c.Encode(s.coded[:0], codec.Chunk{Type: codec.Int8, Data: symbols}, codec.Chunk{})
		dst = binary.AppendUvarint(append(dst, byte(i)), uint64(len(symbols)))
		dst = varbuf.AppendString(dst, s.coded)
	}
	return dst
}

// parse reads what appendTo wrote for a chunk of so many values.
func (s *streams) parse(in varbuf.Cursor, c *codec.Coder, values int) error {
	s.reset(false)
	// A missed code takes two symbols, and all else less than one for each value.
	s.decoded = work.Sized(s.decoded, 3*values)
	room := s.decoded
	for least := 0; len(in.Rest) > 0; {
		stream := in.Number(least, streamCount-1)
		n := in.Number(1, len(room))
		coded := in.Section()
		if coded.Bad {
			return corrupt("bad stream")
		}
		s.unread[stream], room = room[:n], room[n:]
		if err := c.Decode(s.unread[stream], coded.Rest, nil); err != nil {
			return err
		}
		least = stream + 1
	}
	return nil
}
