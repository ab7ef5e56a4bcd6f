package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/walpost/walpost/internal/printable"
	"github.com/walpost/walpost/internal/retry"
	"github.com/walpost/walpost/internal/status"
)

const (
	watchEvery  = 2 * time.Second
	clearScreen = "\x1b[H\x1b[2J"
)

func (a *app) statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show whether events flow, how far behind they are, and what holds WAL back",
		Long: `Show whether events flow, how far behind they are, and what holds WAL back.

It needs only Postgres. If a relay of this slot answers on --listen, the report also has
that relay's rate and its reason for a stall. It exits 0 whatever the verdict.`,
		Example: `  walpost status --postgres postgres://app@db/shop
  walpost status --config walpost.yaml --watch
  walpost status --config walpost.yaml --listen relay-1:9877 --json`,
	}
	watch := cmd.Flags().Bool("watch", false, "report again every 2 seconds, until interrupted")
	asJSON := cmd.Flags().Bool("json", false, "print each report as one line of JSON")
	return a.job(cmd, func(ctx context.Context, _ []string) error {
		observer := status.NewObserver(a.source)
		if *watch {
			return a.watchStatus(ctx, observer, *asJSON)
		}
		report, err := observer.Report(ctx)
		if err != nil {
			return err
		}
		return printStatus(report, *asJSON)
	}, listenSetting)
}

// watchStatus outlasts an outage of Postgres, which is when it is most wanted.
func (a *app) watchStatus(ctx context.Context, observer *status.Observer, asJSON bool) error {
	for {
		report, err := observer.Report(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if err != nil {
			report = observer.Unknown(a.source.DB.Explain(err))
		}
		if !asJSON && isTerminal(os.Stdout) {
			fmt.Print(clearScreen)
		}
		if err := printStatus(report, asJSON); err != nil {
			return err
		}
		if retry.Sleep(ctx, watchEvery) != nil {
			return nil
		}
	}
}

func printStatus(report *status.Report, asJSON bool) error {
	if asJSON {
		return printable.WriteJSON(os.Stdout, report, "")
	}
	say("%s", report)
	return nil
}
