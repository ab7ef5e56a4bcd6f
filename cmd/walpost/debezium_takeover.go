package main

import (
	"context"
	"errors"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/source"
	"github.com/walpost/walpost/replication"
)

func (a *app) takeoverCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "takeover FILE",
		Short: "Make a slot that overlaps Debezium's, where walpost cannot inherit that one",
		Long: `Make a slot that overlaps Debezium's, where walpost cannot inherit that one: it uses
decoderbufs or wal2json, or slot.drop.on.stop would destroy it.

Run it while Debezium runs. It creates the publication and the new slot, waits until
Debezium's slot has passed the new one's start, and says what to do next. It never
drops a slot, and can be run again.`,
		Example: `  walpost debezium takeover connector.json --worker worker.properties
  walpost debezium takeover connector.json --worker worker.properties --to orders --wait 1h`,
	}
	to := cmd.Flags().String("to", "walpost", "the new slot's `NAME`")
	wait := cmd.Flags().Duration("wait", 10*time.Minute, "how long to wait for Debezium's slot")
	return a.connectorJob(cmd, func(ctx context.Context) error {
		t, err := a.source.NewTakeover(ctx, *to, a.givenPublication)
		if err != nil {
			return err
		}
		if !t.Needed() {
			say("Slot %q uses pgoutput and outlives Debezium, so no new slot is needed. Next:", t.Old.Name)
			say("  1. Start walpost, which waits as a standby:\n       %s", runLine(cmd, t.Old.Name))
			say("  2. Stop Debezium: %s", a.stopRequest())
			return nil
		}
		if err := t.Prepare(ctx, say); err != nil {
			return err
		}
		if err := awaitOverlap(ctx, t, *to, *wait); err != nil {
			return err
		}
		say("Debezium has delivered everything before slot %q. Next:", *to)
		say("  1. Stop Debezium: %s", a.stopRequest())
		say("  2. Start walpost. It sends again, with the same ids, what Debezium has sent since %s:\n       %s", t.Start, runLine(cmd, *to))
		if a.source.Debezium.Capture.DropSlotOnStop {
			say("Debezium drops slot %q itself when it stops.", t.Old.Name)
		} else {
			say("  3. Drop Debezium's slot, which retains WAL until then:\n       SELECT pg_drop_replication_slot(%s);", replication.Literal(t.Old.Name))
		}
		return nil
	}, kafkaSetting)
}

func awaitOverlap(ctx context.Context, t *source.Takeover, to string, limit time.Duration) error {
	say("Slot %q starts at %s. Keep Debezium running until its slot %q, now at %s, has passed that.", to, t.Start, t.Old.Name, t.Old.Confirmed)
	say("It moves only after new events or heartbeats, at each offset.flush.interval.ms (60 s by default).")
	waiting, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := t.AwaitOverlap(waiting)
	if err == nil || waiting.Err() == nil {
		return err
	}
	cause, remedy := "interrupted", "keep Debezium running, let the application write a few events"
	if errors.Is(waiting.Err(), context.DeadlineExceeded) {
		cause = "waited " + limit.String()
	}
	if t.Old.ActivePID == 0 {
		remedy = "nothing reads that slot: start Debezium"
	}
	return fault.New(fault.Setup, "%s, and slot %q is at %s, still before %s; stopping Debezium now could lose events", cause, t.Old.Name, t.Old.Confirmed, t.Start).
		Fix("%s, and run this again. Slot %q stays and retains WAL; to give up, run SELECT pg_drop_replication_slot(%s);", remedy, to, replication.Literal(to))
}

func (a *app) stopRequest() string {
	return "PUT /connectors/" + a.source.Debezium.Name + "/stop on Kafka Connect (pausing is not enough)"
}

// runLine returns the `walpost run` for cmd's connector on a slot. It leaves out the
// values that may hold a password.
func runLine(cmd *cobra.Command, slot string) string {
	src, words := connectorSource(cmd), []string{"walpost run"}
	for _, flag := range [][2]string{
		{"config", configSetting.value(cmd)}, {"debezium", src.File}, {"worker", src.Worker}, {"secrets", src.SecretsDir},
		{"kafka", kafkaSetting.value(cmd)}, {"table", tableSetting.value(cmd)}, {"slot", slot},
	} {
		if flag[1] != "" {
			words = append(words, "--"+flag[0], shellWord(flag[1]))
		}
	}
	if len(src.Set) > 0 || cmd.Flags().Changed(postgresSetting.name) {
		words = append(words, " # add the --set and --postgres flags given here")
	}
	return strings.Join(words, " ")
}

var plainWord = regexp.MustCompile(`^[\w./:,@=+-]+$`)

func shellWord(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
