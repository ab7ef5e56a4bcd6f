package debezium_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

// outcome is what the walpost binary makes of a trial's rows.
type outcome struct {
	records   []*kgo.Record
	heartbeat *kgo.Record
	// deadLetters holds why each refused row was.
	deadLetters []string
	// usage is the message with which walpost refuses to run at all.
	usage string
}

// form is a way to give walpost a connector's config. It ends the name of that run's slot.
type form string

const (
	asItIs    form = "_file"
	converted form = "_yaml"
)

// runWalpost relays each trial's rows to Kafka, and returns the outcomes by tag.
func runWalpost(t *testing.T, pg *rig.Postgres, topics *topicLog, trials []*trial, f form) map[string]*outcome {
	t.Helper()
	outcomes := map[string]*outcome{}
	for batch := range slices.Chunk(trials, 12) {
		var relays []*rig.Relay
		for _, tr := range batch {
			relays = append(relays, rig.StartRelay(t, tr.command(t, f)))
		}
		for i, tr := range batch {
			outcomes[tr.tag] = tr.finish(t, pg, relays[i], f)
		}
	}
	for _, r := range topics.next(t) {
		if out := outcomes[tagInTopic.FindString(r.Topic)]; !isHeartbeat(r.Topic) {
			out.records = append(out.records, r)
		} else if out.heartbeat == nil {
			out.heartbeat = r
		}
	}
	return outcomes
}

func (tr *trial) command(t *testing.T, f form) (cmd rig.Command) {
	t.Helper()
	source := []string{tr.file, "--worker", connect.WorkerFile, "--slot", tr.tag + string(f)}
	if f == converted {
		cmd.Config = rig.MustRun(t, append([]string{"debezium", "convert"}, source...)...)
	} else {
		cmd.Args = append([]string{"--debezium"}, source...)
	}
	if tr.snapshot {
		cmd.Args = append(cmd.Args, "--new-slot")
	}
	tr.beats = kafka.Count(t, tr.heartbeatTopic())
	return cmd
}

func (tr *trial) heartbeatTopic() string {
	if name := tr.keys["topic.heartbeat.name"]; name != "" {
		return name
	} else if prefix := tr.keys["topic.heartbeat.prefix"]; prefix != "" {
		return prefix + "." + tr.tag
	}
	return "__debezium-heartbeat." + tr.tag
}

// finish waits until the relay has dealt with every row, or has refused the config.
func (tr *trial) finish(t *testing.T, pg *rig.Postgres, relay *rig.Relay, f form) *outcome {
	t.Helper()
	slot := tr.tag + string(f)
	rig.Eventually(t, tr.name+" to start", func() bool { return !relay.Running() || strings.Contains(relay.Log(), `"streaming"`) })
	if !relay.Running() {
		equal(t, "the exit code for "+tr.name, relay.WaitExit(), 2)
		return &outcome{usage: shop.DecodeFatalLine(relay.Stderr())}
	}
	rig.Eventually(t, tr.name+" to be relayed", func() bool { return pg.Slot(slot).ConfirmedLSN >= tr.written })

	// Later events of a dead letter's key wait behind it, so it is discarded, as Debezium skips it.
	letters := func(states ...string) []string {
		return rig.Values[string](pg, `SELECT id::text FROM walpost.dead_letters WHERE slot = $1 AND state = ANY ($2)`, slot, states)
	}
	out := &outcome{}
	rig.Eventually(t, "the parked events of "+tr.name, func() bool {
		if dead := letters("dead"); len(dead) > 0 {
			out.deadLetters = append(out.deadLetters,
				rig.Values[string](pg, `SELECT reason FROM walpost.dead_letters WHERE id::text = ANY ($1)`, dead)...)
			rig.MustRun(t, append([]string{"dead-letters", "discard", "--yes", "--postgres", pg.URL(), "--slot", slot}, dead...)...)
		}
		return len(letters("dead", "parked", "retry", "discard")) == 0
	})
	if tr.keys["heartbeat.interval.ms"] != "" {
		rig.Eventually(t, "a heartbeat of "+tr.name, func() bool { return kafka.Count(t, tr.heartbeatTopic()) > tr.beats })
	}
	equal(t, "the exit code for "+tr.name, relay.Stop(), 0)
	return out
}

func isHeartbeat(topic string) bool { return strings.Contains(topic, "beat") }

// topicLog reads the trials' topics. The producers take turns on them, so each call of
// next returns one producer's records.
type topicLog struct{ read map[topicPartition]int64 }

type topicPartition struct {
	topic     string
	partition int32
}

func (l *topicLog) next(t *testing.T) (records []*kgo.Record) {
	t.Helper()
	listed, err := kafka.Admin.ListTopics(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	topics := slices.DeleteFunc(listed.Names(), func(name string) bool { return !tagInTopic.MatchString(name) })
	kafka.Scan(t, func(r *kgo.Record) {
		if at := (topicPartition{r.Topic, r.Partition}); r.Offset >= l.read[at] {
			records, l.read[at] = append(records, r), r.Offset+1
		}
	}, topics...)
	return records
}
