package scaled

const (
	blockLen   = 32 << 10 // values read at a time, so that they stay in the processor's cache
	maxLookups = 24       // kept at once, of 256 KiB each
)

// A source fills dst with a view's values from start on.
type source func(dst []float32, start int64) error

// A quantiser makes predictions, and keeps its memory between them.
type quantiser struct {
	lookups map[book]*lookup
	floats  []float32
	codes   []byte
	turned  []byte
	factors []float32
	peaks   []float32
	groups  []group

	rounding                   rounding
	columnFactors, columnZeros []float32
}

func (q *quantiser) lookup(b book) *lookup {
	if q.lookups[b] == nil {
		if q.lookups == nil || len(q.lookups) >= maxLookups {
			q.lookups = map[book]*lookup{}
		}
		q.lookups[b] = newLookup(b)
	}
	return q.lookups[b]
}

// predict fills dst with the tensor's bytes from offset on. Their span must be valid.
func (q *quantiser) predict(dst []byte, r *recipe, offset int64, read source) error {
	start, end, _ := r.span(offset, len(dst))
	read = r.via.rounded(read)
	if r.role != roleCodes {
		return q.predictGroups(dst, r, start, end, read)
	}

	// The codes have room for the whole groups at either end, and for padding.
	first, last := r.codeRange(offset, len(dst))
	if len(r.factors) > 0 {
		read = q.withFactors(r, read)
	}
	q.codes = resize(q.codes, int(end-start)+8)
	clear(q.codes[end-start:])
	if err := q.quantise(q.codes[:end-start], r, start, read); err != nil {
		return err
	}
	packed := q.pack(q.codes[first-start:][:(last-first+7)&^7], r)
	n := copy(dst, packed[min(offset-first*int64(r.bits)/8, int64(len(packed))):])
	clear(dst[n:])
	return nil
}

// quantise fills codes, one to a byte, for the values from start on.
func (q *quantiser) quantise(codes []byte, r *recipe, start int64, read source) error {
	l, end := q.lookup(r.book), start+int64(len(codes))
	q.rounding.prepare(r)
	if r.rule != ruleGiven {
		return q.eachGroup(r, start, end, read, func(x []float32, g *group) {
			q.code(codes, x, r, g, l)
			codes = codes[len(x):]
		})
	}

	columnsOf := int64(-1) // the group that q.columnFactors starts with
	for at := start; at < end; {
		q.floats = resize(q.floats, int(min(blockLen, end-at)))
		if err := read(q.floats, at); err != nil {
			return err
		}
		for x := q.floats; len(x) > 0; {
			col, i := at%r.cols, r.index(at)
			n := min(int64(len(x)), r.cols-col)
			if r.width == 1 && r.height > 1 && r.cols <= int64(len(codes)) && r.cols <= maxColumns {
				if columnsOf != i-col {
					columnsOf = i - col
					q.readColumns(r, columnsOf)
				}
				q.codeColumns(codes[at-start:], x[:n], r, col, l)
			} else {
				n = min(n, r.width-col%r.width)
				g := r.given(i)
				q.code(codes[at-start:], x[:n], r, &g, l)
			}
			x, at = x[n:], at+n
		}
	}
	return nil
}

func (q *quantiser) readColumns(r *recipe, first int64) {
	q.columnFactors, q.columnZeros = resize(q.columnFactors, int(r.cols)), resize(q.columnZeros, int(r.cols))
	for i := range r.cols {
		g := r.given(first + i)
		q.columnFactors[i], q.columnZeros[i] = g.factor, g.zero
	}
}

// eachGroup visits the groups, each one row high, that fill the positions from start to end.
func (q *quantiser) eachGroup(r *recipe, start, end int64, read source, visit func(x []float32, g *group)) error {
	for start < end {
		first := r.index(start)
		limit := min(end, r.start(first+max(1, blockLen/r.width)))
		q.floats, q.groups = resize(q.floats, int(limit-start)), resize(q.groups, int(r.index(limit-1)+1-first))
		if err := read(q.floats, start); err != nil {
			return err
		}
		x, left := q.floats, r.cols-start%r.cols // in this row
		for i := range q.groups {
			n := min(r.width, left)
			q.groups[i].size = int32(n)
			r.measure(&q.groups[i], x[:n])
			x, left = x[n:], left-n
			if left == 0 {
				left = r.cols
			}
		}
		q.derive(q.groups, r)
		x = q.floats
		for i := range q.groups {
			g := &q.groups[i]
			visit(x[:g.size], g)
			x = x[g.size:]
		}
		start = limit
	}
	return nil
}

// predictGroups is predict for a tensor that has one element for each group.
func (q *quantiser) predictGroups(dst []byte, r *recipe, start, end int64, read source) error {
	i := 0
	q.peaks = q.peaks[:0]
	err := q.eachGroup(r, start, end, read, func(_ []float32, g *group) {
		switch r.role {
		case roleScales:
			r.stored.put(dst, i, g.scale)
		case rolePeaks:
			r.stored.put(dst, i, g.peak)
		case roleBiases:
			r.stored.put(dst, i, g.bias)
		case roleZeros:
			dst[i] = byte(int(g.zero) + int(r.book.add))
		case roleScaleCodes:
			dst[i] = g.scaleCode
		case roleNestedPeaks:
			q.peaks = append(q.peaks, f32.round(g.peak-r.constant))
		}
		i++
	})
	for at := 0; at < len(q.peaks); at += nestedRun {
		x := q.peaks[at:min(at+nestedRun, len(q.peaks))]
		q.lookup(book{kind: dynamic}).multiply(dst[at:], x, 0, 1/peakOf(x))
	}
	return err
}

// code quantises values of one group.
func (q *quantiser) code(codes []byte, x []float32, r *recipe, g *group, l *lookup) {
	done := q.rounding.group(codes, x, g)
	codes, x = codes[done:], x[done:]
	switch {
	case len(x) == 0:
	case g.zero != 0, g.bias != 0 && r.working != f32:
		for i, v := range x {
			codes[i] = l.code(r.quotient(v, g))
		}
	case r.operation == divide:
		l.divide(codes, x, g.bias, g.factor)
	default:
		l.multiply(codes, x, g.bias, g.factor)
	}
}

// codeColumns quantises values of one row from column col on, which each have a group of their own.
func (q *quantiser) codeColumns(codes []byte, x []float32, r *recipe, col int64, l *lookup) {
	factors, zeros := q.columnFactors[col:][:len(x)], q.columnZeros[col:][:len(x)]
	done := q.rounding.columns(codes, x, factors, zeros)
	if r.operation == divide && len(r.zeros) == 0 {
		for i := done; i < len(x); i++ {
			codes[i] = l.code(x[i] / factors[i])
		}
		return
	}
	for i := done; i < len(x); i++ {
		codes[i] = l.code(r.quotient(x[i], &group{factor: factors[i], zero: zeros[i]}))
	}
}

// quotient returns what the book is asked about x, in the general case.
func (r *recipe) quotient(x float32, g *group) float32 {
	if g.bias != 0 && r.working != f32 {
		x = r.working.round(x - g.bias)
	} else {
		x -= g.bias
	}
	if r.operation == divide {
		x /= g.factor
	} else {
		x = float32(x * g.factor)
	}
	if g.zero == 0 {
		return x
	}
	if r.book.quotient != f32 {
		x = r.book.quotient.round(x)
	}
	if !r.zeroFirst {
		x = nearestInteger(x)
	}
	return x + g.zero
}

// Around wholeSteps, F32 holds only integers.
const wholeSteps = 3 << 22

// nearestInteger rounds with ties to even. It is rough beyond 2^22, where every book has ended.
func nearestInteger(x float32) float32 { return float32(x+wholeSteps) - wholeSteps }

// The two hot loops stay out of line, where they have the registers to themselves.

//go:noinline
func (l *lookup) divide(codes []byte, x []float32, bias, scale float32) {
	codes = codes[:len(x)]
	for i, v := range x {
		codes[i] = l.code((v - bias) / scale)
	}
}

//go:noinline
func (l *lookup) multiply(codes []byte, x []float32, bias, factor float32) {
	codes = codes[:len(x)]
	for i, v := range x {
		codes[i] = l.code((v - bias) * factor)
	}
}
