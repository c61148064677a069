package lowrank

import "math"

const (
	// weigh leaves out the coarsest values while they hold less than this share of the weight,
	droppedWeight = 0.1
	// and while this many are left for each unknown.
	minPerUnknown = 4

	// press ignores a guess that is this many spreads inside its cell,
	reach = 2.5
	// and takes a cell with a smaller half than this many for normal noise.
	narrowCell = 1.5
)

// weigh takes rounding for normal noise. A value's weight then falls with the
// square of its size, so the smallest few carry nearly all of it.
func (s *solver) weigh(l line) {
	coarsest := s.coarsestUseful(l.grain)
	places, n := s.places[:len(l.grain)], 0
	for at, g := range l.grain {
		places[n] = int32(at)
		n += int(uint32(int(g)-coarsest-1) >> 31)
	}
	s.places = places[:n]
	for i, at := range s.places {
		s.scales[i] = s.grains[l.grain[at]].scale
		s.targets[i] = s.scales[i] * float64(l.diff[at])
	}
}

func (s *solver) coarsestUseful(grains []grain) (coarsest int) {
	var counts [256]int32
	for _, g := range grains {
		counts[g]++
	}
	weight := func(g int) float64 { return float64(counts[g]) * s.grains[g].scale * s.grains[g].scale }
	var allowed float64
	for g, n := range counts[:unknown] {
		if n > 0 {
			allowed, coarsest = allowed+droppedWeight*weight(g), g
		}
	}
	left := len(grains) - int(counts[unknown])
	for ; coarsest > 0; coarsest-- {
		left, allowed = left-int(counts[coarsest]), allowed-weight(coarsest)
		if allowed < 0 || left < minPerUnknown*s.known.cols {
			break
		}
	}
	return coarsest
}

// press takes rounding for what it is: the true value lies anywhere in a cell.
// A guess deep inside its cell says nothing. One near or past a wall is pushed
// back, and says as much as the finest value does, however wide the cell.
func (s *solver) press(l line, guess []float64) {
	places, n := s.places[:len(guess)], 0
	diff, grains := l.diff[:len(guess)], l.grain[:len(guess)]
	for at, x := range guess {
		places[n] = int32(at)
		n += int(math.Float64bits(s.grains[grains[at]].slack-math.Abs(float64(diff[at])-x)) >> 63)
	}
	s.places = places[:n]
	inverse := 1 / s.spread
	narrow := narrowCell * s.spread
	for i, at := range s.places {
		g, d := &s.grains[grains[at]], float64(diff[at])
		if g.half < narrow {
			s.scales[i], s.targets[i] = g.scale, g.scale*d
			continue
		}
		miss := d - guess[at]
		w := s.wallAt((math.Abs(miss) - g.half) * inverse)
		s.scales[i] = w.scale * inverse
		s.targets[i] = s.scales[i] * (guess[at] + math.Copysign(w.push*s.spread, miss))
	}
}

// A wall describes -log Φ(-past), the surprise at a guess that is so many spreads past a cell's wall.
type wall struct {
	scale float64 // the root of its curvature
	push  float64 // its Newton step
}

const wallRange, wallSteps = 4, 16 // spreads on either side, and entries for each

func tabulateWalls() []wall {
	walls := make([]wall, 2*wallRange*wallSteps)
	for i := range walls {
		past := (float64(i)+0.5)/wallSteps - wallRange
		hazard := math.Sqrt(2/math.Pi) * math.Exp(-past*past/2) / math.Erfc(past/math.Sqrt2)
		walls[i] = wall{math.Sqrt(hazard * (hazard - past)), 1 / (hazard - past)}
	}
	return walls
}

func (s *solver) wallAt(past float64) wall {
	if at := max(past+wallRange, 0) * wallSteps; at < float64(len(s.walls)) {
		return s.walls[int(at)]
	}
	return wall{1, past + 1/past}
}
