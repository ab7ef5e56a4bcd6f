package main

import (
	"context"

	"github.com/spf13/cobra"
)

func (a *app) pgUpgradeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "pg-upgrade",
		Short: "Carry the slot through pg_upgrade without a gap",
		Example: `  walpost pg-upgrade prepare --config walpost.yaml
  walpost pg-upgrade finish --config walpost.yaml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(a.job(&cobra.Command{
		Use:   "prepare",
		Short: "Make pg_upgrade accept the database's walpost slots",
		Long: `Make pg_upgrade accept the database's walpost slots.

Run it on the old cluster, with every writer and relay stopped, just before stopping Postgres.
It fails if a slot has a gap or an undelivered event. A relay can still start after it.`,
		Example: "  walpost pg-upgrade prepare --config walpost.yaml",
	}, a.prepareUpgrade), a.job(&cobra.Command{
		Use:   "finish",
		Short: "Accept the new cluster, if no event can have been missed",
		Long: `Accept the new cluster, if no event can have been missed.

Run it on the new cluster, once for each slot, before the application starts. It fails if the old
cluster ran a transaction after prepare, or if the outbox was written after pg_upgrade.`,
		Example: "  walpost pg-upgrade finish --config walpost.yaml",
	}, a.finishUpgrade))
	return cmd
}

func (a *app) prepareUpgrade(ctx context.Context, _ []string) error {
	slots, err := a.source.PrepareUpgrade(ctx)
	if err != nil {
		return err
	}
	for _, slot := range slots {
		say("Slot %q is ready for pg_upgrade.", slot)
	}
	say("Stop Postgres now. If any transaction writes before that, run this again.")
	return nil
}

func (a *app) finishUpgrade(ctx context.Context, _ []string) error {
	changed, err := a.source.FinishUpgrade(ctx)
	switch slot := a.source.Config.Postgres.Slot; {
	case err != nil:
		return err
	case changed:
		say("Slot %q missed no event in the upgrade. Start the relays and the application.", slot)
	default:
		say("Slot %q has no upgrade to finish.", slot)
	}
	return nil
}
