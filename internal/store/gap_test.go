package store

import (
	"strings"
	"testing"
)

func TestABrokerLossSurvivesAMoreSevereGapInEitherOrder(t *testing.T) {
	for _, kinds := range [][2]GapKind{{BrokerDataLost, SlotAdvanced}, {SlotAdvanced, BrokerDataLost}} {
		merged := MergeGaps(MergeGaps(nil, &Gap{Kind: kinds[0]}), &Gap{Kind: kinds[1], LogComplete: true})
		if merged.Kind != SlotAdvanced || merged.Reports != 1 || !strings.HasPrefix(merged.Fault().Remedy, "run `walpost verify --record`") {
			t.Errorf("%v: merged into %+v, with the remedy %q", kinds, merged, merged.Fault().Remedy)
		}
	}
}

func TestRecoveryIsOutdatedOnlyByEvidenceThatTheDatabaseDoesNotKeep(t *testing.T) {
	seen := &Slot{Gap: MergeGaps(nil, &Gap{Kind: BrokerDataLost})}
	for kind, expected := range map[GapKind]bool{SlotAdvanced: true, TableUnpublished: true, Diverged: false, BrokerDataLost: false} {
		if current := seen.IsCurrent(&Slot{Gap: MergeGaps(seen.Gap, &Gap{Kind: kind})}); current != expected {
			t.Errorf("after a gap of kind %s, IsCurrent is %t", kind, current)
		}
	}
	if seen.IsCurrent(&Slot{Era: 1, Gap: seen.Gap}) || seen.IsCurrent(nil) {
		t.Error("a row of another era, or none, is current")
	}
}
