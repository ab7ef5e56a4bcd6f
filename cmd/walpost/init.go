package main

import (
	"cmp"
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/source"
)

func (a *app) initCommand() *cobra.Command {
	var printOnly, update bool
	var role string
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Create the publication, the walpost schema and, if there is none, an outbox table",
		Long: `Create the publication, the walpost schema and, if there is none, an outbox table.

It also migrates a walpost schema that an earlier release wrote.

It never creates the slot, which would hold WAL until a relay runs. With --print it
changes nothing and prints the SQL for a DBA: what the database lacks or, without
--postgres, everything. That SQL is idempotent, and has the superuser's part first.`,
		Example: `  walpost init --postgres postgres://app@db/shop
  walpost init --print --role walpost --table billing.outbox
  walpost init --update-sources --config walpost.yaml`,
	}
	cmd.Flags().BoolVar(&printOnly, "print", false, "print the SQL instead of running it")
	cmd.Flags().StringVar(&role, "role", "", "also grant this `ROLE` what the relay needs (with --print, default: the URL's)")
	cmd.Flags().BoolVar(&update, "update-sources", false, "make an idle slot carry the tables and message prefix now configured")
	cmd.MarkFlagsMutuallyExclusive("print", "update-sources")
	return a.job(a.asks(cmd), func(ctx context.Context, _ []string) error {
		switch {
		case printOnly:
			return a.printSetup(ctx, role)
		case update:
			return a.updateSources(ctx)
		}
		return a.setUp(ctx, role)
	})
}

func (a *app) printSetup(ctx context.Context, role string) (err error) {
	v := a.source.Blank()
	if a.source.Config.Postgres.URL != "" {
		if v, err = a.source.Survey(ctx, nil); err != nil {
			return err
		}
		if role == "" {
			role = v.Server.Role
		}
	}
	script, err := v.FormatInitScript(role)
	if err != nil {
		return err
	}
	say("%s", script)
	return nil
}

func (a *app) setUp(ctx context.Context, role string) error {
	v, done, err := a.source.Apply(ctx, func(v *source.Survey) ([]string, error) {
		if err := v.CheckFresh(ctx); err != nil {
			return nil, err
		}
		return v.InitSQL(role)
	})
	if err != nil {
		return err
	}
	for _, line := range source.Summarise(done) {
		say("%s", line)
	}
	if v.Config.Source == config.SourcePoll {
		_, err = v.CheckPolling(ctx)
	} else {
		err = cmp.Or(v.CheckTables(ctx), v.CheckPublication(), v.Server.CheckWALLevel())
	}
	if err != nil {
		return err
	}
	if v.IsOutdated() {
		say("Warning: %s", fault.Explain(v.MigrationFault()))
	}
	say("Ready for `walpost run`.")
	return nil
}

func (a *app) updateSources(ctx context.Context) error {
	v, err := a.source.Survey(ctx, nil)
	if err != nil {
		return err
	}
	if dropped := v.Dropped(); len(dropped) > 0 {
		say("The slot will no longer carry %s. Any events from there that it has not delivered are given up;", strings.Join(dropped, ", "))
		say("to keep them, first let a relay with the old config catch up.")
		if err := a.confirm(ctx, "Go ahead?"); err != nil {
			return err
		}
	}
	v, done, err := a.source.UpdateSources(ctx)
	if err != nil {
		return err
	}
	for _, line := range source.Summarise(done) {
		say("%s", line)
	}
	say("Slot %q now carries %v.", v.Config.Postgres.Slot, v.Tables())
	if v.Slot != nil {
		say("Rows already in an added table are not sent; `walpost replay` can send them.")
	}
	return nil
}
