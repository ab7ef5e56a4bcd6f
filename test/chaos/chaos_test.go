package chaos

import (
	"bytes"
	"testing"
)

// The runs share one Kafka, in turn: the first kills its brokers.
func TestChaos(t *testing.T) {
	kafka := StartKafka(t)

	t.Run("no fault loses, invents or reorders an event", func(t *testing.T) {
		report := Run(t, kafka, Options{Seed: 1, Faults: len(AllKinds) + 8, Events: 10_000, Rate: 1000, Kinds: AllKinds, Journal: faultsOnFailure(t)})
		t.Logf("\n%s", report)
		if err := report.Err(); err != nil {
			t.Error(err)
		}
		for _, count := range report.Faults {
			if count.WhileFlowing == 0 {
				t.Errorf("no %q began while events were flowing", count.Kind)
			}
		}
	})

	t.Run("the checker catches a relay that confirms early", func(t *testing.T) {
		// The mutant confirms each transaction as soon as it has read it, not once Kafka has it.
		mutant := buildMutant(t, "checkpoint/tracker.go", "t.extend(t.spans[root].prev, end)", "t.extend(root, end)")
		report := Run(t, kafka, Options{Seed: 1, Faults: 5, Events: 1000, Rate: 1000, Kinds: []Kind{KillUnacknowledged}, Binary: mutant})
		t.Logf("\n%s", report)
		if report.Tally.Lost.Count == 0 || report.Err() == nil {
			t.Error("the checker counted no lost event")
		}
	})
}

// faultsOnFailure returns a journal whose faults a failed test prints. The rig
// prints the logs of the last relays.
func faultsOnFailure(t *testing.T) *bytes.Buffer {
	var journal bytes.Buffer
	t.Cleanup(func() {
		for line := range bytes.Lines(journal.Bytes()) {
			if t.Failed() && bytes.Contains(line, []byte(" fault ")) {
				t.Logf("%s", bytes.TrimSpace(line))
			}
		}
	})
	return &journal
}
