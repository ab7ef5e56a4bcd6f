package checker

import (
	"errors"
	"fmt"
	"strings"
)

// Tally is the verdict on a history.
type Tally struct {
	Committed, Read int
	// Duplicates are later copies of a committed event. They break no promise.
	Duplicates int

	// Lost events committed and were never read. Invented records match no committed event.
	Lost, Invented Finding
	// OutOfOrder are first occurrences behind an event that committed later.
	OutOfOrder Finding
	// Misplaced records are in the wrong topic or partition; Altered ones have the wrong key or payload.
	Misplaced, Altered Finding
}

// Finding counts one kind of violation and describes the first few.
type Finding struct {
	Count    int
	Examples []string
}

const mostExamples = 5

func (f *Finding) add(describe func() string) {
	if f.Count++; f.Count <= mostExamples {
		f.Examples = append(f.Examples, describe())
	}
}

type namedFinding struct {
	name string
	Finding
}

func (t Tally) findings() []namedFinding {
	return []namedFinding{
		{"lost", t.Lost}, {"invented", t.Invented}, {"out of order", t.OutOfOrder},
		{"wrong partition", t.Misplaced}, {"altered", t.Altered},
	}
}

// Err describes every violation, and is nil if there is none.
func (t Tally) Err() error {
	var errs []error
	for _, f := range t.findings() {
		if f.Count > 0 {
			errs = append(errs, fmt.Errorf("%d %s, such as:\n  %s", f.Count, f.name, strings.Join(f.Examples, "\n  ")))
		}
	}
	return errors.Join(errs...)
}

// String is a table with a line for each count.
func (t Tally) String() string {
	var table strings.Builder
	row := func(name string, count int) { fmt.Fprintf(&table, "%-18s %10d\n", name, count) }
	row("events committed", t.Committed)
	row("records read", t.Read)
	row("duplicates", t.Duplicates)
	for _, f := range t.findings() {
		row(f.name, f.Count)
	}
	return table.String()
}
