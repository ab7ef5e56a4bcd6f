// Command walpost carries rows inserted into a Postgres outbox table to Kafka.
package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/relay"
)

func main() { os.Exit(execute()) }

func execute() int {
	app := &app{signals: notifySignals(), stderr: openStderr(config.Default().Log)}
	defer func() { app.stderr.Close(flushTimeout) }()
	root := &cobra.Command{
		Use:   "walpost",
		Short: "Relay a Postgres outbox table to Kafka, in commit order, losing nothing",
		Example: `  walpost init --postgres postgres://app@db/shop
  walpost run  --postgres postgres://app@db/shop --kafka kafka:9092`,
		Version:       buildVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(app.runCommand(), app.initCommand(), app.checkCommand(), app.tailCommand(), app.statusCommand(),
		app.deadLettersCommand(), app.replayCommand(), app.verifyCommand(), app.recoverCommand(), app.dropCommand(), app.pgUpgradeCommand(),
		app.debeziumCommand(), versionCommand())
	addBuiltins(root)
	cmd, err := root.ExecuteContextC(app.signals.Stop)
	switch {
	case err == nil:
		return 0
	case !app.started:
		// Before a command's own code runs, only cobra can object, and only to usage.
		err = fault.New(fault.Usage, "%w", err).Fix("see `%s --help`", cmd.CommandPath())
	case errors.Is(err, context.Canceled):
		err = errors.New("interrupted")
	}
	exitCode := 1
	if fault.KindOf(err) == fault.Usage {
		exitCode = 2
	}
	app.stderr.printFatal(err, exitCode, app.started && cmd.Name() == "run")
	return exitCode
}

// addBuiltins adds cobra's own commands now instead of on execution, to give them examples.
func addBuiltins(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	help, _, _ := root.Find([]string{"help"})
	help.Example = "  walpost help dead-letters retry"
	completion, _, _ := root.Find([]string{"completion"})
	completion.Example = "  source <(walpost completion bash)"
	for _, shell := range completion.Commands() {
		shell.Example = "  walpost completion " + shell.Name() + " > walpost." + shell.Name()
	}
}

// notifySignals makes the first SIGINT or SIGTERM a stop, and the second an abort.
// A third has its usual effect.
func notifySignals() relay.Signals {
	abort, doAbort := context.WithCancel(context.Background())
	stop, doStop := context.WithCancel(abort)
	received := make(chan os.Signal, 2)
	signal.Notify(received, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-received
		doStop()
		<-received
		doAbort()
		signal.Stop(received)
	}()
	return relay.Signals{Stop: stop, Abort: abort}
}
