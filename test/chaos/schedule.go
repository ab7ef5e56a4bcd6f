package chaos

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"
)

// fault is one entry of the schedule.
type fault struct {
	// kind indexes the schedule's kinds.
	kind int
	// pause is the least time between the last fault's start and this one's.
	pause time.Duration
	// piledOn faults do not wait for events to flow again, and so hit a recovery.
	piledOn bool
	// seed decides its length and target.
	seed uint64
}

// One fault in pileOnEvery, on average, is piled on. None of the first round is,
// so that every kind hits a flowing relay at least once.
const pileOnEvery = 5

// schedule is an endless sequence of faults that depends on its seed alone. It deals
// shuffled rounds, so that even a short run has every kind.
type schedule struct {
	kinds []Kind
	rand  *rand.Rand
	round []int
	dealt int
}

func newSchedule(seed uint64, kinds []Kind) *schedule {
	s := &schedule{kinds: kinds, rand: rand.New(rand.NewPCG(seed, 0))}
	s.round = s.rand.Perm(len(kinds))
	// A broker takes longest to come back, so a short run starts with the brokers.
	slices.SortStableFunc(s.round, func(a, b int) int { return cmp.Compare(kinds[b].lanes&brokers, kinds[a].lanes&brokers) })
	return s
}

func (s *schedule) next() fault {
	if len(s.round) == 0 {
		for i, kind := range s.kinds {
			s.round = append(s.round, slices.Repeat([]int{i}, kind.weight)...)
		}
		s.rand.Shuffle(len(s.round), func(i, j int) { s.round[i], s.round[j] = s.round[j], s.round[i] })
	}
	kind := s.round[0]
	s.round = s.round[1:]
	s.dealt++
	return fault{
		kind:    kind,
		pause:   between(s.rand, 100*time.Millisecond, 500*time.Millisecond),
		piledOn: s.dealt > len(s.kinds) && s.rand.IntN(pileOnEvery) == 0,
		seed:    s.rand.Uint64(),
	}
}
