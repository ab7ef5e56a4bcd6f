package main

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/relay"
)

func (a *app) runCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Relay events to Kafka",
		Long: `Relay events to Kafka.

The first start creates the publication, the walpost schema and the slot, and deals
with the rows already in the table. A second relay on the same slot waits as a standby.
SIGTERM drains and confirms; a second signal cuts that short.`,
		Example: `  walpost run --postgres postgres://app@db/shop --kafka kafka:9092
  walpost run --config walpost.yaml --table billing.outbox --backfill none
  walpost run --debezium connector.json --worker connect-distributed.properties`,
	}
	newSlot := cmd.Flags().Bool("new-slot", false, "with a Debezium config, create its slot if there is none")
	return a.job(cmd, func(context.Context, []string) error {
		if a.source.Debezium != nil {
			a.source.Debezium.NewSlot = *newSlot
		}
		return a.run()
	}, kafkaSetting, listenSetting, backfillSetting)
}

func (a *app) run() error {
	if err := a.requireKafka(); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", a.source.Config.Listen)
	if err != nil {
		return fault.New(fault.Setup, "%w", err).Fix("choose a free address with --listen")
	}
	signal.Ignore(syscall.SIGPIPE) // or a log collector that exits would end the relay
	a.limitCores()
	a.steerHeap()
	r := relay.New(a.source, buildVersion(), a.log)
	r.Metrics.CountDroppedLogLines(a.stderr.DroppedLines)
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", r.Metrics.Handler())
	r.Board.Routes(mux)
	r.ConnectRoutes(mux, listener.Addr().String())
	server := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute,
		ErrorLog: slog.NewLogLogger(a.log.Handler(), slog.LevelWarn)}
	go func() { _ = server.Serve(listener) }() // it fails only once closed
	defer func() { _ = server.Close() }()

	a.log.Info("starting", "version", buildVersion(), "slot", a.source.Config.Postgres.Slot, "listen", listener.Addr().String())
	if err := r.Run(a.signals); err != nil {
		return err
	}
	a.log.Info("stopped")
	return nil
}
