package main

import (
	"context"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/walpost/walpost/internal/relay"
	"github.com/walpost/walpost/internal/source"
)

func (a *app) recoverCommand() *cobra.Command {
	var opts relay.RecoveryOptions
	var since moment
	cmd := &cobra.Command{
		Use:   "recover (--resend | --accept-gap)",
		Short: "Move on from a gap, by sending the table's rows again or by giving them up",
		Long: `Move on from a gap, by sending the table's rows again or by giving them up.

It repairs the publication, makes a new slot if the old one cannot be read, and clears
the gap. A relay that is waiting for it resumes by itself.

With cleanup on, it also deals with the undelivered rows that walpost status counts, even
without a gap: --resend --missing sends them, and --accept-gap makes them skipped rows.`,
		Example: `  walpost recover --resend --postgres postgres://app@db/shop --kafka kafka:9092
  walpost recover --resend --missing --config walpost.yaml
  walpost recover --resend --since 6h --config walpost.yaml
  walpost recover --accept-gap --yes --config walpost.yaml`,
	}
	cmd.Flags().BoolVar(&opts.Resend, "resend", false, "send the rows that the table still holds")
	cmd.Flags().BoolVar(&opts.Missing, "missing", false, "resend only the rows that the delivery log lacks")
	cmd.Flags().Bool("accept-gap", false, "give up the missed events")
	cmd.Flags().Var(&since, "since", "resend only rows from this `TIME` on: "+momentForms)
	cmd.MarkFlagsOneRequired("resend", "accept-gap")
	cmd.MarkFlagsMutuallyExclusive("resend", "accept-gap")
	cmd.MarkFlagsMutuallyExclusive("since", "accept-gap")
	cmd.MarkFlagsMutuallyExclusive("missing", "accept-gap")
	return a.job(a.asks(cmd), func(ctx context.Context, _ []string) error {
		opts.Since = since.Time
		return a.recover(ctx, opts)
	}, kafkaSetting)
}

func (a *app) recover(ctx context.Context, opts relay.RecoveryOptions) error {
	if err := a.requireKafka(); opts.Resend && err != nil {
		return err
	}
	r := relay.New(a.source, buildVersion(), a.log)
	plan, err := r.PlanRecovery(ctx, opts)
	if err != nil {
		return err
	}
	if plan == nil {
		say("Slot %q has no gap; nothing to recover.", a.source.Config.Postgres.Slot)
		return nil
	}
	if plan.Gap != nil {
		say("%s", plan.Gap.Fault())
	}
	for _, line := range source.Summarise(plan.Repairs) {
		say("Will run: %s", line)
	}
	if plan.NewSlot {
		say("Will create a new slot, which starts at the present.")
	}
	if plan.UnreadBytes > 0 {
		say("The old slot has %s of WAL unread. `walpost run` delivers what it can of that first.", humanize.Bytes(uint64(plan.UnreadBytes)))
	}
	if opts.Missing && !plan.LogComplete {
		say("The delivery log may lack rows that were delivered, as while cleanup is off. `walpost verify --record` adds those that Kafka has.")
	}
	if opts.Resend {
		say("Will resend %d rows; consumers may have seen some of them. Rows deleted from the table, and logical messages, cannot be resent.", plan.Rows)
	} else {
		say("Will give up the missed events: they are never sent.")
	}
	if err := a.confirm(ctx, "Go ahead?"); err != nil {
		return err
	}
	if err := r.Recover(ctx, plan); err != nil {
		return err
	}
	say("Recovered. Start `walpost run`, if none is waiting.")
	return nil
}
