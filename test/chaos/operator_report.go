package chaos

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/walpost/walpost/test/chaos/checker"
)

// ActionReport is the result of RunActions.
type ActionReport struct {
	Options ActionOptions
	Elapsed time.Duration
	Layouts []LayoutReport
}

// LayoutReport is the result of one layout. Tally and ExpiredCount are set only if its run completed.
type LayoutReport struct {
	Name   string
	Failed bool
	// ActionCounts is keyed by action name, and ConditionCounts by the state in which an action ran.
	ActionCounts, ConditionCounts map[string]int
	RoundCount, RemedyCount       int
	// ExpiredCount is the number of events with the outcome checker.Expired.
	ExpiredCount int
	Tally        checker.Tally
}

func (r ActionReport) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s schedule, seed %d, %s\n\n", r.Options.Schedule.Name, r.Options.Seed, r.Elapsed.Round(time.Second))
	writeCount := func(name string, count int) { fmt.Fprintf(&text, "%-46s %6d\n", name, count) }
	var totalCount, harmfulCount int
	for _, a := range r.Options.Schedule.actions {
		count := 0
		for _, l := range r.Layouts {
			count += l.ActionCounts[a.name]
		}
		writeCount(a.name, count)
		if totalCount += count; a.harmful {
			harmfulCount += count
		}
	}
	writeCount("all actions", totalCount)
	writeCount("harmful actions", harmfulCount)
	conditionCounts := map[string]int{}
	for _, l := range r.Layouts {
		for condition, count := range l.ConditionCounts {
			conditionCounts[condition] += count
		}
	}
	for _, condition := range slices.Sorted(maps.Keys(conditionCounts)) {
		writeCount(condition, conditionCounts[condition])
	}

	fmt.Fprintf(&text, "\n%-24s %7s %9s %8s %11s %8s  %s\n", "layout", "rounds", "remedies", "events", "duplicates", "expired", "result")
	for _, l := range r.Layouts {
		result := "pass"
		if l.Failed {
			result = "FAIL"
		}
		fmt.Fprintf(&text, "%-24s %7d %9d %8d %11d %8d  %s\n", l.Name, l.RoundCount, l.RemedyCount, l.Tally.Committed, l.Tally.Duplicates, l.ExpiredCount, result)
	}
	return text.String()
}
