package main

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/printable"
	"github.com/walpost/walpost/internal/verify"
)

func (a *app) verifyCommand() *cobra.Command {
	var picked selectionFlags
	var asJSON, record bool
	var examples uint16
	cmd := &cobra.Command{
		Use:   "verify",
		Short: "Compare the kept rows with what the topics hold",
		Long: `Compare the kept rows with what the topics hold.

It exits 1 if an event is missing, altered or unbuildable, or if it compared nothing.
Duplicates, and rows that are in flight, dead-lettered, past retention or compacted away,
are counted apart and are no failure. A relay may keep running.

With --record it adds the matched rows to the delivery log. Cleanup may then remove them,
and walpost recover --resend --missing leaves them out. It then exits 0 whatever it finds.`,
		Example: `  walpost verify --postgres postgres://app@db/shop --kafka kafka:9092
  walpost verify --config walpost.yaml --since 24h --json --examples 1000
  walpost verify --config walpost.yaml --record`,
	}
	picked.add(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the report as JSON")
	cmd.Flags().BoolVar(&record, "record", false, "add the rows that Kafka has to the delivery log")
	cmd.Flags().Uint16Var(&examples, "examples", 5, "name up to `N` events of each kind")
	return a.job(cmd, func(ctx context.Context, _ []string) error {
		selection, err := picked.selection(cmd)
		if err != nil {
			return err
		}
		return a.verify(ctx, verify.Options{Selection: selection, Examples: int(examples), Record: record}, asJSON)
	}, kafkaSetting)
}

func (a *app) verify(ctx context.Context, opts verify.Options, asJSON bool) error {
	if err := a.requireKafka(); err != nil {
		return err
	}
	a.source.Observer = true
	v, err := a.source.Survey(ctx, nil)
	if err != nil {
		return err
	}
	opts.Sent = v.Sent()
	report, err := verify.Run(ctx, v, opts)
	if err != nil {
		return err
	}
	if !asJSON {
		printVerification(report)
	} else if err := printable.WriteJSON(os.Stdout, report, ""); err != nil {
		return err
	}
	switch {
	case opts.Record:
		if !asJSON {
			say("Recorded %d rows in the delivery log. `walpost recover --resend --missing` sends those that it lacks.", report.Recorded)
		}
	case report.Missing.Count > 0:
		return fault.New(fault.Setup, "%d events are missing and %d altered", report.Missing.Count, report.Altered.Count).
			Fix("send the missing ones again with `walpost replay`, by --topic, --since or --id")
	case report.Altered.Count > 0:
		return fault.New(fault.Setup, "%d events are altered", report.Altered.Count).
			Fix("check whether their rows were updated, the mapping has changed, or another producer uses their ids")
	case report.Unbuildable.Count > 0:
		return fault.New(fault.Setup, "%d rows could not be checked: they make no record, and are not dead letters", report.Unbuildable.Count).
			Fix("give verify the relay's config; `walpost replay --dry-run` says why a row cannot be built")
	case report.Compared() == 0:
		return fault.New(fault.Setup, "nothing was compared: Kafka is not due to hold any of the %d selected rows", report.Rows).
			Fix("widen the selection, or let the relay catch up; rows deleted from the table cannot be verified")
	}
	return nil
}

func printVerification(r *verify.Report) {
	say("Checked %d rows against %d records.", r.Rows, r.Records)
	for _, t := range r.Topics {
		if t.Exists {
			say("  %s: %d rows, %d records, %d missing, %d altered", t.Name, t.Rows, t.Records, t.Missing, t.Altered)
		} else {
			say("  %s: %d rows; the topic does not exist", t.Name, t.Rows)
		}
	}
	say("%-15s %d", "matched", r.Matched)
	for _, class := range []struct {
		name string
		verify.Finding
	}{
		{"missing", r.Missing}, {"altered", r.Altered}, {"duplicate", r.Duplicate}, {"in flight", r.InFlight}, {"dead-lettered", r.DeadLettered},
		{"past retention", r.PastRetention}, {"compacted", r.Compacted}, {"unbuildable", r.Unbuildable},
	} {
		say("%-15s %d", class.name, class.Count)
		for _, example := range class.Examples {
			say("  %s  %s", printable.Line(example.ID), example.Topic)
		}
	}
	for _, note := range r.Notes {
		say("Note: %s.", note)
	}
}
