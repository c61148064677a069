package text

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// Number returns x to three significant digits, such as "0.0120" or "3.05e-5".
func Number(x float64) string {
	switch size := math.Abs(x); {
	case x == 0:
		return "0"
	case math.IsInf(x, 1):
		return "∞"
	case size >= 0.001 && size < 999.5:
		return strings.TrimSuffix(fmt.Sprintf("%#.3g", x), ".")
	}
	digits, exponent, _ := strings.Cut(fmt.Sprintf("%.2e", x), "e")
	n, _ := strconv.Atoi(exponent)
	return digits + "e" + strconv.Itoa(n)
}

// ExactShare is [Share] that never rounds to nothing or to everything.
func ExactShare(part, whole int64) string {
	switch s := Share(part, whole); s {
	case "0.00%":
		return "<0.01%"
	case "100.00%":
		return ">99.99%"
	case "0.0%", "100.0%":
		return strings.Replace(s, ".0", "", 1)
	default:
		return s
	}
}
