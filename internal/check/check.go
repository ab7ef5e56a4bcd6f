// Package check tests every prerequisite of a relay, and changes nothing.
package check

import (
	"context"
	"fmt"
	"strings"

	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/printable"
	"github.com/walpost/walpost/internal/source"
)

// Status is the outcome of one check.
type Status string

// Only Failed keeps a relay from working.
const (
	Passed  Status = "ok"
	Warned  Status = "warn"
	Failed  Status = "fail"
	Skipped Status = "skip"
)

// Result is one finding. A check with several findings repeats its name.
type Result struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	Found  string `json:"found"`
	Fix    string `json:"fix"`
}

// Report is all findings, in the order in which they are best fixed.
type Report struct {
	Failures int      `json:"failures"`
	Warnings int      `json:"warnings"`
	Checks   []Result `json:"checks"`

	// systemID is empty without a replication connection.
	systemID string
}

// Run goes on after a failure, as far as the servers answer.
func Run(ctx context.Context, src source.Source) *Report {
	r := &Report{}
	topics := r.postgres(ctx, src)
	r.kafka(ctx, src.Config, topics)
	r.contracts(ctx, src)
	return r
}

func (r *Report) contracts(ctx context.Context, src source.Source) {
	if src.Contracts == nil {
		return
	}
	faults := src.Contracts.CheckRegistry(ctx)
	for _, err := range faults {
		r.fail("contracts", err)
	}
	if len(faults) == 0 {
		r.note("contracts", Passed, "usable schemas: %d", len(src.Config.Contracts.Schemas))
	}
}

func (r *Report) note(name string, status Status, format string, args ...any) {
	r.Checks = append(r.Checks, Result{Name: name, Status: status, Found: fmt.Sprintf(format, args...)})
}

func (r *Report) fail(name string, err error) {
	r.Failures++
	r.Checks = append(r.Checks, Result{name, Failed, err.Error(), fault.RemedyOf(err)})
}

func (r *Report) warn(name string, err error) {
	r.Warnings++
	r.Checks = append(r.Checks, Result{name, Warned, err.Error(), fault.RemedyOf(err)})
}

// judge records err as a failure, or else what was found. It reports whether the check passed.
func (r *Report) judge(name string, err error, format string, args ...any) bool {
	if err != nil {
		r.fail(name, err)
		return false
	}
	r.note(name, Passed, format, args...)
	return true
}

// String is the report for a terminal.
func (r *Report) String() string {
	const margin = "\n                         "
	var text strings.Builder
	for _, c := range r.Checks {
		status, detail := string(c.Status), c.Found
		if c.Status == Failed || c.Status == Warned {
			status = strings.ToUpper(status)
		}
		if c.Fix != "" {
			detail += "\nfix: " + c.Fix
		}
		fmt.Fprintf(&text, "%-4s  %-18s %s\n", status, c.Name, strings.ReplaceAll(printable.Text(detail), "\n", margin))
	}
	fmt.Fprintf(&text, "\nfailures: %d, warnings: %d", r.Failures, r.Warnings)
	return text.String()
}
