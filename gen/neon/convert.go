package main

// convert goes through F32, eight values at a time.
func convert(from, to format) {
	begin("convert"+from.name+"To"+to.name, "(dst, src *byte, n int)")
	dst, src := param("dst"), param("src")
	loop(8, func() {
		x := load(src, from.size/2, from.size)
		switch from {
		case bf16:
			x = interleave(all(2, 0), x[0])
		case f16:
			x = []vec{fromF16(x[0], 0), fromF16(x[0], 1)}
		}
		switch to {
		case bf16:
			x = each(x, roundHighHalf)
			store(dst, odds.of(x[0].as(2), x[1]))
		case f16:
			store(dst, toF16(x...))
		default:
			store(dst, x...)
		}
	})
	finish()
}

// roundHighHalf rounds F32 to even in its top 16 bits, and leaves a NaN as it is.
func roundHighHalf(x vec) vec {
	rounded := addShr(add.of(x, all(4, 0x7fff)), shl(x, 15), 31)
	return takeIf.into(rounded, x, above.of(shl(x, 1), all(4, 0xff<<24)))
}
