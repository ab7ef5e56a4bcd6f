package chaos

import (
	"slices"
	"testing"
)

func deal(seed uint64, n int) []fault {
	s := newSchedule(seed, AllKinds)
	faults := make([]fault, n)
	for i := range faults {
		faults[i] = s.next()
	}
	return faults
}

func TestTheSeedDecidesTheSchedule(t *testing.T) {
	if !slices.Equal(deal(1, 500), deal(1, 500)) {
		t.Error("one seed gave two schedules")
	}
	if slices.Equal(deal(1, 500), deal(2, 500)) {
		t.Error("two seeds gave one schedule")
	}
}

func TestTheFirstRoundHasEveryKind(t *testing.T) {
	dealt := map[int]bool{}
	for _, f := range deal(1, len(AllKinds)) {
		dealt[f.kind] = true
	}
	if len(dealt) != len(AllKinds) {
		t.Errorf("it has %d kinds of %d", len(dealt), len(AllKinds))
	}
}
