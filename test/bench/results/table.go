package results

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/dustin/go-humanize"
)

// Number prints three significant digits, or more of a whole number.
func Number(v float64) string {
	switch size := math.Abs(v); {
	case size >= 100:
		return humanize.Comma(int64(math.Round(v)))
	case size >= 10:
		return fmt.Sprintf("%.1f", v)
	}
	return fmt.Sprintf("%.2f", v)
}

// PrintFigures prints a line for each contender of each scenario.
func (set Set) PrintFigures(w io.Writer) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "SCENARIO\tCONTENDER\tRUNS\tMEDIAN (LEAST-MOST)")
	var scenarios []string
	for _, s := range set {
		scenarios = append(scenarios, s.Scenario)
	}
	sorted := slices.SortedStableFunc(slices.Values(set), func(a, b Series) int {
		return cmp.Or(slices.Index(scenarios, a.Scenario)-slices.Index(scenarios, b.Scenario), strings.Compare(b.Contender, a.Contender))
	})
	for i, s := range sorted {
		if i == 0 || sorted[i-1].Scenario != s.Scenario || sorted[i-1].Contender != s.Contender {
			if i > 0 {
				_, _ = fmt.Fprintln(table)
			}
			_, _ = fmt.Fprintf(table, "%s\t%s\t%d", s.Scenario, s.Contender, len(s.Values))
		}
		median, least, most := s.Spread()
		_, _ = fmt.Fprintf(table, "\t%s (%s-%s) %s", Number(median), Number(least), Number(most), s.Measure)
	}
	_, _ = fmt.Fprintln(table)
	_ = table.Flush()
}

// Target bounds a figure that is worked out from a set.
type Target struct {
	Scenario, What string
	// Figure is NaN if something that it needs was not measured.
	Figure func(Set) float64
	// Relation is one of > >= < <=.
	Relation string
	Bound    float64
}

func (t Target) met(figure float64) bool {
	if figure == t.Bound {
		return strings.HasSuffix(t.Relation, "=")
	}
	return figure > t.Bound == strings.HasPrefix(t.Relation, ">")
}

// Judge prints whether each target is met, and returns how many are missed.
func (set Set) Judge(w io.Writer, targets []Target) (missed int) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "SCENARIO\tWALPOST'S\tFIGURE\tTARGET")
	for _, t := range targets {
		figure := t.Figure(set)
		text, verdict := Number(figure), "met"
		if math.IsNaN(figure) {
			text, verdict = "-", "not measured"
		} else if !t.met(figure) {
			verdict = "MISSED"
			missed++
		}
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\t%s %g\t%s\n", t.Scenario, t.What, text, t.Relation, t.Bound, verdict)
	}
	_ = table.Flush()
	return missed
}
