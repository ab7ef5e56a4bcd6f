package chaos

import (
	"fmt"
	"strings"
	"time"

	"github.com/walpost/walpost/test/chaos/checker"
)

// Report is what a run did and what the checker found.
type Report struct {
	Seed        uint64
	ExactlyOnce bool
	// Elapsed is how long the faults went on.
	Elapsed      time.Duration
	Faults       FaultCounts
	Transactions []ShapeCount
	Tally        checker.Tally
}

// FaultCount says how many faults of a kind began, how many of them while events
// were flowing, and how many while another fault was under way.
type FaultCount struct {
	Kind                             string
	Begun, WhileFlowing, Overlapping int
}

// FaultCounts has an entry for each kind.
type FaultCounts []FaultCount

// Total sums over the kinds.
func (counts FaultCounts) Total() FaultCount {
	total := FaultCount{Kind: "all faults"}
	for _, c := range counts {
		total.Begun += c.Begun
		total.WhileFlowing += c.WhileFlowing
		total.Overlapping += c.Overlapping
	}
	return total
}

// ShapeCount says how many transactions of one shape the writers completed.
type ShapeCount struct {
	Shape string
	Done  int
}

// Err is nil if the promises held, in a run that put them to the test: most of its
// faults must have hit a relay that was delivering.
func (r Report) Err() error {
	if err := r.Tally.Err(); err != nil {
		return err
	}
	if r.ExactlyOnce && r.Tally.Duplicates > 0 {
		return fmt.Errorf("%d duplicates under exactly-once delivery", r.Tally.Duplicates)
	}
	if total := r.Faults.Total(); 2*total.WhileFlowing <= total.Begun {
		return fmt.Errorf("only %d of %d faults began while events were flowing", total.WhileFlowing, total.Begun)
	}
	return nil
}

func (r Report) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "seed %d, %s of faults with two relays running\n\n", r.Seed, r.Elapsed.Round(time.Second))
	fmt.Fprintf(&text, "%-44s %6s %14s %12s\n", "fault", "begun", "while flowing", "overlapping")
	row := func(c FaultCount) {
		fmt.Fprintf(&text, "%-44s %6d %14d %12d\n", c.Kind, c.Begun, c.WhileFlowing, c.Overlapping)
	}
	for _, c := range r.Faults {
		row(c)
	}
	row(r.Faults.Total())
	fmt.Fprintf(&text, "\n%-44s %6s\n", "transaction", "done")
	for _, c := range r.Transactions {
		fmt.Fprintf(&text, "%-44s %6d\n", c.Shape, c.Done)
	}
	fmt.Fprintf(&text, "\n%s", r.Tally)
	return text.String()
}
