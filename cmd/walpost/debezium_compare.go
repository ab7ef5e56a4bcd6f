package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/debezium/compare"
	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/printable"
	"github.com/walpost/walpost/internal/record"
	"github.com/walpost/walpost/internal/relay"
	"github.com/walpost/walpost/internal/retry"
	"github.com/walpost/walpost/internal/source"
	"github.com/walpost/walpost/sink"
)

const (
	// sampleBytes ends a sample of large events before it fills the memory.
	sampleBytes = 128 << 20
	// strayWait bounds the search of other topics for a record that is missing from its own.
	strayWait = 10 * time.Second
	lookEvery = 500 * time.Millisecond
)

type compareLimits struct {
	count          int
	duration, wait time.Duration
}

func (a *app) compareCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "compare FILE",
		Short: "Compare the records that walpost would send with those that a live Debezium sends",
		Long: `Compare the records that walpost would send with those that a live Debezium sends.

It takes new events from a temporary slot, lets the slot go, and then finds each event
in Kafka by its id. It produces nothing, and needs Read on the topics. It shows the first
difference, and exits 0 only if it compared some events and all were equal.
One interrupt ends the sample early; a second gives up.`,
		Example: `  walpost debezium compare connector.json --worker worker.properties
  walpost debezium compare strimzi.yaml --count 50000 --duration 1h`,
	}
	var limits compareLimits
	cmd.Flags().IntVarP(&limits.count, "count", "n", 1000, "take at most `N` events")
	cmd.Flags().DurationVar(&limits.duration, "duration", time.Minute, "take events for at most this long")
	cmd.Flags().DurationVar(&limits.wait, "wait", time.Minute, "how long Debezium then has to send them")
	return a.connectorJob(cmd, func(ctx context.Context) error { return a.compare(ctx, limits) }, kafkaSetting)
}

func (a *app) compare(ctx context.Context, limits compareLimits) error {
	if limits.count <= 0 || limits.duration <= 0 || limits.wait <= 0 {
		return fault.New(fault.Usage, "--count, --duration and --wait must be above 0").Fix("see `walpost debezium compare --help`")
	}
	if err := a.requireKafka(); err != nil {
		return err
	}
	reader := sink.NewReader(a.source.Config.Kafka)
	defer reader.Close()
	// The marks come before the slot, so every sampled event's record lies beyond them.
	lookout, err := reader.Lookout(ctx)
	if err != nil {
		return err
	}
	sample, err := a.takeSample(ctx, limits)
	if err != nil {
		return err
	}
	reader.Close() // an interrupt that ended the sample has ended its connections too
	a.log.Info("looking for Debezium's records", "events", sample.Len())
	ctx = a.signals.Abort
	for deadline := time.Now().Add(limits.wait); sample.Waiting() && time.Now().Before(deadline); {
		if err := cmp.Or(retry.Sleep(ctx, lookEvery), lookout.Read(ctx, sample.Has, sample.See)); err != nil {
			return err
		}
	}
	if sample.Waiting() {
		reader.Close()
		brief, cancel := context.WithTimeout(ctx, strayWait)
		defer cancel()
		// Only to explain a failure, so a topic that may not be read does not matter.
		_ = lookout.Read(brief, func(topic string) bool { return !sample.Has(topic) }, sample.See)
	}
	return reportComparison(sample.Result())
}

func (a *app) takeSample(ctx context.Context, limits compareLimits) (*compare.Sample, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	sample := compare.NewSample()
	err := relay.Tail{
		Started: func(v *source.Survey) {
			time.AfterFunc(limits.duration, stop)
			a.log.Info("waiting for events", "tables", fmt.Sprint(v.Tables()), "count", limits.count, "duration", limits.duration.String())
		},
		Event: func(_ *decoder.Envelope, event *record.Event, unbuilt error) error {
			if record.IsPostponed(unbuilt) {
				return unbuilt
			}
			if sample.Add(event, unbuilt); sample.Len() == limits.count || sample.Bytes() > sampleBytes {
				return errEnough
			}
			return nil
		},
	}.Run(ctx, a.source)
	if errors.Is(err, errEnough) || ctx.Err() != nil {
		return sample, nil
	}
	return nil, err
}

func reportComparison(r compare.Result) error {
	if d := r.First; d != nil {
		say("First difference, in the %s:", printable.Line(d.Part))
		say("  event     %s", printable.Line(d.ID))
		if d.Topic != "" {
			say("  at        %s, partition %d", d.Topic, d.Partition)
		}
		say("  Debezium  %s", printable.Line(d.Debezium))
		say("  walpost   %s", printable.Line(d.Walpost))
	}
	say("%d equal, %d different, %d not sent by Debezium, %d refused by walpost.", r.Equal, r.Different, r.Missing, r.Refused)
	switch {
	case r.Different > 0:
		return fault.New(fault.Setup, "walpost would not send what Debezium sends").
			Fix("give the config and the worker file that Debezium runs with; for the headers of a Debezium before 3.4, --set walpost.debezium.version=X.Y")
	case r.Missing > 0:
		return fault.New(fault.Setup, "Debezium's records for some events were not found").
			Fix("check that the connector is running and that the principal may read its topics; if it lags, raise --wait")
	case r.Refused > 0:
		return fault.New(fault.Setup, "walpost would make dead letters of %d events, which Debezium may have sent", r.Refused).
			Fix("correct the config or the rows; `walpost tail` gives the reason for each")
	case r.Equal == 0:
		return fault.New(fault.Setup, "no record was compared").Fix("run it while the application writes events, or raise --duration")
	}
	return nil
}
