package main

import (
	"bufio"
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/walpost/walpost/internal/contract"
	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/printable"
	"github.com/walpost/walpost/internal/relay"
	"github.com/walpost/walpost/internal/source"
	"github.com/walpost/walpost/replication"
)

// app is what every command shares.
type app struct {
	signals relay.Signals
	// started is set once the command line has been accepted.
	started bool
	// source and log are ready when a command's job runs.
	source source.Source
	log    *slog.Logger
	yes    bool
	// givenPublication is empty if the publication is named after the slot by default.
	givenPublication string
	// stderr has the default format until the config is loaded.
	stderr *stderr
}

// job gives cmd the flags that locate the slot, and the extra ones named. do runs
// with the config loaded and the database open but not yet connected.
func (a *app) job(cmd *cobra.Command, do func(ctx context.Context, args []string) error, extra ...setting) *cobra.Command {
	settings := append([]setting{postgresSetting, tableSetting, slotSetting}, extra...)
	addSettings(cmd, append(settings, configSetting)...)
	addConnectorFlags(cmd)
	if cmd.Args == nil {
		cmd.Args = cobra.NoArgs
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		a.started = true
		conf, connector, err := loadConfig(cmd, settings)
		if err != nil {
			return err
		}
		a.givenPublication = conf.Postgres.Publication
		if err := conf.Validate(); err != nil {
			return err
		}
		a.stderr.Close(flushTimeout)
		a.stderr = openStderr(conf.Log)
		db, err := replication.Open(conf.Postgres)
		if err != nil {
			return err
		}
		defer db.CloseSoon()
		a.source, a.log = source.Source{Config: conf, DB: db}, a.stderr.logger
		if a.source.Contracts, err = contract.Load(conf.Contracts); err != nil {
			return err
		}
		if len(conf.Tables) > 1 || conf.Messages.Prefix != "" {
			a.source.Contracts.Share()
		}
		if connector != nil {
			for _, warning := range connector.Warnings {
				a.log.Warn(warning)
			}
			if a.source.Debezium, err = source.NewDebezium(connector, db); err != nil {
				return err
			}
		}
		return db.Explain(do(cmd.Context(), args))
	}
	return cmd
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// say prints a line of a command's result. Names in it may come from the database.
func say(format string, args ...any) {
	fmt.Println(printable.Text(fmt.Sprintf(format, args...)))
}

// asks gives cmd the flag that answers confirm.
func (a *app) asks(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVarP(&a.yes, "yes", "y", false, "do not ask before going ahead")
	return cmd
}

// confirm returns nil only if the user agrees.
func (a *app) confirm(ctx context.Context, question string) error {
	if a.yes {
		return nil
	}
	_, _ = fmt.Fprintf(a.stderr, "%s [y/N] ", question)
	answers := make(chan string, 1)
	go func() {
		answer, _ := bufio.NewReader(os.Stdin).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(answer))
	}()
	select {
	case answer := <-answers:
		if answer == "y" || answer == "yes" {
			return nil
		}
	case <-ctx.Done():
	}
	if !isTerminal(os.Stdin) {
		_, _ = fmt.Fprintln(a.stderr)
	}
	return fault.New(fault.Setup, "not confirmed; nothing was changed").Fix("answer y, or pass --yes in a script")
}

func (a *app) requireKafka() error {
	if len(a.source.Config.Kafka.Brokers) > 0 {
		return nil
	}
	return fault.New(fault.Usage, "no Kafka broker is given").Fix("pass --kafka HOST:PORT, or set WALPOST_KAFKA or kafka.brokers")
}
