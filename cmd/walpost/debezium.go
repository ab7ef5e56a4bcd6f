package main

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/debezium/connector"
	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/printable"
)

func (a *app) debeziumCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "debezium",
		Short: "Move from a Debezium outbox connector: convert, compare, takeover",
		Long: `Move from a Debezium outbox connector. To run its config as it is, use
walpost run --debezium FILE. docs/debezium.md has the steps and the way back.`,
		Example: `  walpost debezium compare connector.json --worker worker.properties
  walpost debezium convert connector.json --worker worker.properties > walpost.yaml`,
		// Without both, cobra answers a mistyped subcommand with help and success.
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(a.convertCommand(), a.compareCommand(), a.takeoverCommand())
	return cmd
}

var errNoConnector = fault.New(fault.Usage, "no connector is given").Fix("name its JSON, .properties or Strimzi file after the command")

// connectorJob is job for a command that has no meaning without a connector.
func (a *app) connectorJob(cmd *cobra.Command, do func(context.Context) error, extra ...setting) *cobra.Command {
	return a.job(takesConnector(cmd), func(ctx context.Context, _ []string) error {
		if a.source.Debezium == nil {
			return errNoConnector
		}
		return do(ctx)
	}, extra...)
}

func (a *app) convertCommand() *cobra.Command {
	cmd := takesConnector(&cobra.Command{
		Use:   "convert FILE",
		Short: "Print the walpost.yaml that gives the same records as a connector's config",
		Long: `Print the walpost.yaml that gives the same records as a connector's config.

It connects to nothing. A secret becomes a reference: to the variable or mounted file
that it came from, or else to a new variable, which a comment at the top names.`,
		Example: `  walpost debezium convert connector.json --worker worker.properties > walpost.yaml
  walpost debezium convert strimzi.yaml --secrets ./secrets --slot walpost`,
	})
	// --postgres is left out, since a URL may hold a password.
	addSettings(cmd, kafkaSetting, slotSetting)
	addConnectorFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		a.started = true
		return convert(cmd)
	}
	return cmd
}

func convert(cmd *cobra.Command) error {
	src := connectorSource(cmd)
	if src.File == "" {
		return errNoConnector
	}
	c, err := connector.Load(src)
	if err != nil {
		return err
	}
	portable, resolved := c.Portable(), config.Default()
	c.Apply(&resolved)
	for _, s := range []setting{kafkaSetting, slotSetting} {
		if value := s.value(cmd); value != "" {
			s.apply(&portable.Config, value)
			s.apply(&resolved, value)
		}
	}
	if err := resolved.Validate(); err != nil {
		return err
	}
	text, err := portable.YAML()
	if err != nil {
		return err
	}
	for _, warning := range c.Warnings {
		fmt.Fprintln(os.Stderr, "warning:", printable.Line(warning))
	}
	if len(resolved.Kafka.Brokers) == 0 {
		fmt.Fprintln(os.Stderr, "warning: the files name no Kafka broker; pass --worker or --kafka")
	}
	if isTerminal(os.Stdout) {
		text = printable.Text(text)
	}
	_, err = os.Stdout.WriteString(text)
	return err
}
