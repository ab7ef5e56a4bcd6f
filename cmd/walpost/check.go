package main

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"github.com/walpost/walpost/internal/check"
	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/printable"
)

func (a *app) checkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Test every prerequisite on Postgres and Kafka, and print the fix for each that fails",
		Long: `Test every prerequisite on Postgres and Kafka, and print the fix for each that fails.

It changes nothing. It exits 1 if a check fails; warnings leave the exit code 0.
A running relay that is halted or stalled is a failure; --listen is where it is asked for the cause.`,
		Example: `  walpost check --postgres postgres://app@db/shop --kafka kafka:9092
  walpost check --config walpost.yaml --json`,
	}
	asJSON := cmd.Flags().Bool("json", false, "print one JSON object")
	newSlot := cmd.Flags().Bool("new-slot", false, "with a Debezium config, check as for run --new-slot")
	return a.job(cmd, func(ctx context.Context, _ []string) error {
		if a.source.Debezium != nil {
			a.source.Debezium.NewSlot = *newSlot
		}
		report := check.Run(ctx, a.source)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if !*asJSON {
			say("%s", report)
		} else if err := printable.WriteJSON(os.Stdout, report, ""); err != nil {
			return err
		}
		if report.Failures > 0 {
			return fault.New(fault.Setup, "%d of the checks failed", report.Failures)
		}
		return nil
	}, kafkaSetting, backfillSetting, listenSetting)
}
