package main

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/printable"
	"github.com/walpost/walpost/internal/replay"
	"github.com/walpost/walpost/internal/source"
	"github.com/walpost/walpost/sink"
)

// selectionFlags are how replay and verify pick rows.
type selectionFlags struct {
	source.Selection
	since, until moment
}

func (s *selectionFlags) add(cmd *cobra.Command) {
	cmd.Flags().Var(&s.since, "since", "only rows from this `TIME` on: "+momentForms)
	cmd.Flags().Var(&s.until, "until", "only rows before this `TIME`")
	cmd.Flags().StringSliceVar(&s.IDs, "id", nil, "only the events with these ids, as `ID[,...]`")
	cmd.Flags().StringSliceVar(&s.Aggregates, "aggregate", nil, "only the events of these aggregates, as `ID[,...]`")
	cmd.Flags().StringSliceVar(&s.Topics, "topic", nil, "only the events of these topics, as `NAME[,...]`")
}

func (s *selectionFlags) selection(cmd *cobra.Command) (source.Selection, error) {
	// An unset shell variable must not turn one event into all of them.
	for flag, values := range map[string][]string{"id": s.IDs, "aggregate": s.Aggregates, "topic": s.Topics} {
		if cmd.Flags().Changed(flag) && len(values) == 0 {
			return s.Selection, fault.New(fault.Usage, "--%s is empty", flag).Fix("give it a value, or leave it out")
		}
	}
	s.Since, s.Until = s.since.Time, s.until.Time
	if !s.Until.IsZero() && !s.Since.Before(s.Until) {
		return s.Selection, fault.New(fault.Usage, "--since %s is not before --until %s", &s.since, &s.until).Fix("swap them; a larger age is an earlier time")
	}
	return s.Selection, nil
}

func (a *app) replayCommand() *cobra.Command {
	var picked selectionFlags
	var opts replay.Options
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "replay",
		Short: "Send kept rows to Kafka again",
		Long: `Send kept rows to Kafka again, each with a "replayed" header.

It shows what it would send and asks first. It does not touch the slot, so a relay may
keep running. Dead, parked and discarded events are named and left out. It exits 1 if
no row is selected, or if one cannot be built or is refused.`,
		Example: `  walpost replay --config walpost.yaml --since 6h --dry-run
  walpost replay --config walpost.yaml --topic outbox.event.order --rate 500 --yes
  walpost replay --config walpost.yaml --aggregate 42 --to-topic orders.debug`,
	}
	picked.add(cmd)
	cmd.Flags().StringVar(&opts.ToTopic, "to-topic", "", "send to the topic of this `NAME` instead of each event's own")
	cmd.Flags().IntVar(&opts.Rate, "rate", 0, "send at most `N` events a second; 0 is no cap (default max_rate)")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only show what would be sent; needs no Kafka")
	return a.job(a.asks(cmd), func(ctx context.Context, _ []string) (err error) {
		if opts.Selection, err = picked.selection(cmd); err != nil {
			return err
		}
		if err := sink.CheckTopic(opts.ToTopic); err != nil && cmd.Flags().Changed("to-topic") {
			return fault.New(fault.Usage, "--to-topic: %w", err).Fix("name a legal topic")
		}
		if opts.ToTopic == a.source.Config.Kafka.CheckpointTopic {
			return fault.New(fault.Usage, "--to-topic %q is kafka.checkpoint_topic, which is reserved for checkpoints", opts.ToTopic).Fix("name another topic")
		}
		if opts.Rate < 0 {
			return fault.New(fault.Usage, "--rate is %d", opts.Rate).Fix("give a number of events a second, or 0 for no cap")
		}
		if !cmd.Flags().Changed("rate") {
			opts.Rate = a.source.Config.MaxRate
		}
		if err := a.requireKafka(); err != nil && !dryRun {
			return err
		}
		opts.Log = a.log
		return a.replay(ctx, opts, dryRun)
	}, kafkaSetting)
}

func (a *app) replay(ctx context.Context, opts replay.Options, dryRun bool) error {
	v, err := a.source.Survey(ctx, nil)
	if err != nil {
		return err
	}
	return replay.With(ctx, v, opts, func(ctx context.Context, plan *replay.Plan) error {
		printPlan(plan, v)
		if plan.Events == 0 {
			return fault.New(fault.Setup, "there is nothing to send").Fix("widen the selection; only rows that the table still holds can be replayed")
		}
		if dryRun {
			say("Dry run: nothing was sent.")
			return nil
		}
		if err := a.confirm(ctx, "Consumers may have seen them already. Send?"); err != nil {
			return err
		}
		bar := newProgressBar(plan.Events)
		outcome, err := plan.Send(ctx, bar.show)
		bar.finish(outcome.Sent)
		say("Sent %d of %d events in %s.", outcome.Sent, plan.Events, time.Since(bar.began).Round(time.Millisecond))
		printSkipped("Refused by Kafka", outcome.Refused)
		if unsent := plan.Unbuilt.Rows + outcome.Refused.Rows + int64(len(plan.Unmatched)); err == nil && unsent > 0 {
			return fault.New(fault.Setup, "%d events were not sent", unsent).Fix("correct what is named above, then replay them by --id or --aggregate")
		}
		return err
	})
}

func printPlan(plan *replay.Plan, v *source.Survey) {
	say("Selected %d events to send.", plan.Events)
	for _, topic := range slices.Sorted(maps.Keys(plan.Topics)) {
		say("  %s: %d", topic, plan.Topics[topic])
	}
	printSkipped("Left out as dead, parked or discarded (see `walpost dead-letters list`)", plan.Letters)
	printSkipped("Left out because they cannot be built", plan.Unbuilt)
	printSkipped("Not among the selected rows", replay.Skipped{Rows: int64(len(plan.Unmatched)), Examples: plan.Unmatched})
	if slot := v.Slot; slot != nil && slot.LagBytes > 0 && (slot.ActivePID == 0 || slot.LagBytes > 1<<20) {
		say("Slot %q is %s behind: rows that it has yet to deliver would be sent ahead of their turn, and again by the relay.",
			slot.Name, humanize.Bytes(uint64(slot.LagBytes)))
	}
}

func printSkipped(why string, skipped replay.Skipped) {
	if skipped.Rows > 0 {
		say("%s: %d", why, skipped.Rows)
	}
	for _, example := range skipped.Examples {
		say("  %s", printable.Line(example))
	}
}

// progressBar redraws one line on a terminal, and elsewhere prints one now and then.
type progressBar struct {
	total          int64
	began, shownAt time.Time
	terminal       bool
}

func newProgressBar(total int64) *progressBar {
	return &progressBar{total: total, began: time.Now(), shownAt: time.Now(), terminal: isTerminal(os.Stderr)}
}

func (b *progressBar) show(done int64) {
	const width = 30
	if !b.terminal && time.Since(b.shownAt) < 2*time.Second {
		return
	}
	b.shownAt = time.Now()
	line := fmt.Sprintf("[%-*s] %3d%%  %d/%d", width, strings.Repeat("#", int(done*width/b.total)), done*100/b.total, done, b.total)
	if perSecond := float64(done) / time.Since(b.began).Seconds(); done > 0 {
		line += fmt.Sprintf("  %.0f/s  %s left", perSecond, time.Duration(float64(b.total-done)/perSecond)*time.Second)
	}
	if b.terminal {
		fmt.Fprint(os.Stderr, "\r", line, "\x1b[K")
	} else {
		fmt.Fprintln(os.Stderr, line)
	}
}

func (b *progressBar) finish(done int64) {
	if b.terminal {
		b.show(done)
		fmt.Fprintln(os.Stderr)
	}
}
