package debezium_test

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/walpost/walpost/test/rig"
)

// scenario is a config and the rows to run it on. In all its text, @@ stands for a
// tag that is its schema, topic prefix and slot, and part of each of its topics.
type scenario struct {
	name string
	// config holds KEY=VALUE lines. A key that starts with a dot is the router's.
	config []string
	// columns is the body of the table @@.outbox; empty means standardColumns.
	columns string
	// partitioned splits that table in two by its id, and publish is the publication's WITH clause.
	partitioned bool
	publish     string
	// sql writes the events. Its last must be a good one.
	sql string
	// snapshot makes Debezium read the rows from the table.
	snapshot bool
	// deadLetters is set if some rows must fail. Debezium then runs with
	// errors.tolerance=all, so it has to skip exactly those that walpost refuses.
	deadLetters bool
	// stops is part of the exception that ends Debezium's task. Walpost must refuse
	// the first row, or the config if usage is set, with that text in its message.
	stops, usage string
}

// trial is a scenario under way.
type trial struct {
	scenario
	tag, file string
	keys      map[string]string
	// forms are the ways in which walpost runs it.
	forms []form
	// written is the end of its rows in the WAL, and beats the heartbeats before the present run.
	written pglogrepl.LSN
	beats   int64
}

func (tr *trial) fill(text string) string { return strings.ReplaceAll(text, "@@", tr.tag) }

func (tr *trial) configure(pg *rig.Postgres) {
	tr.keys = rig.DebeziumConfig(pg)
	lines := []string{
		"topic.prefix=@@", "slot.name=@@", "publication.name=@@", "table.include.list=@@.outbox", "snapshot.mode=no_data",
		"message.prefix.include.list=@@", "transforms=outbox", ".type=io.debezium.transforms.outbox.EventRouter",
		"walpost.debezium.version=3.8",
	}
	if tr.snapshot {
		lines = append(lines, "snapshot.mode=initial")
	}
	if tr.deadLetters {
		lines = append(lines, "errors.tolerance=all")
	}
	setKeys(tr.keys, tr.fill(strings.Join(append(lines, tr.config...), "\n")))
}

func (tr *trial) write(t *testing.T, pg *rig.Postgres) {
	t.Helper()
	table := "CREATE TABLE @@.outbox (" + cmp.Or(tr.columns, standardColumns) + ")"
	if tr.partitioned {
		table += ` PARTITION BY HASH (id); CREATE TABLE @@.outbox_0 PARTITION OF @@.outbox FOR VALUES WITH (MODULUS 2, REMAINDER 0);
			CREATE TABLE @@.outbox_1 PARTITION OF @@.outbox FOR VALUES WITH (MODULUS 2, REMAINDER 1)`
	}
	pg.Exec(tr.fill(`CREATE SCHEMA @@; CREATE TYPE @@.mood AS ENUM ('calm', 'very cross'); CREATE DOMAIN @@.code AS varchar(20);` +
		table + `; CREATE PUBLICATION @@ FOR TABLE @@.outbox ` + tr.publish))
	if !tr.snapshot {
		pg.Exec("SELECT pg_create_logical_replication_slot($1, 'pgoutput')", tr.tag)
		for _, f := range tr.forms {
			pg.Exec("SELECT pg_copy_logical_replication_slot($1, $2)", tr.tag, tr.tag+string(f))
		}
	}
	pg.Exec(tr.fill(tr.sql))
	tr.written, tr.file = pg.CurrentLSN(), connectorFile(t, tr.keys)
}

// TestRecordsEqualDebeziums gives the same rows to walpost and then to Debezium. The
// common configs also run as walpost debezium convert prints them.
func TestRecordsEqualDebeziums(t *testing.T) {
	t.Parallel()
	pg := rig.StartPostgres(t, rig.PostgresOptions{Settings: map[string]string{
		"max_replication_slots": "200", "max_wal_senders": "100", "max_connections": "300", "timezone": "UTC",
	}})
	var trials []*trial
	for i, s := range slices.Concat(commonScenarios, routerScenarios, converterScenarios, expansionScenarios(), failingScenarios) {
		tr := &trial{scenario: s, tag: fmt.Sprintf("case%02d", i), forms: []form{asItIs}}
		if i < len(commonScenarios) {
			tr.forms = append(tr.forms, converted)
		}
		tr.configure(pg)
		tr.write(t, pg)
		trials = append(trials, tr)
	}
	topics := &topicLog{read: map[topicPartition]int64{}}
	made := map[form]map[string]*outcome{}
	made[asItIs] = runWalpost(t, pg, topics, trials, asItIs)
	made[converted] = runWalpost(t, pg, topics, trials[:len(commonScenarios)], converted)
	for _, tr := range trials {
		connect.Create(t, tr.tag, tr.keys)
		t.Cleanup(func() { connect.Delete(t, tr.tag) })
	}
	sent := collect(t, topics, trials, made[asItIs])
	compared, refused := map[form]int{}, map[form]int{}
	for _, tr := range trials {
		for _, f := range tr.forms {
			t.Run(tr.name+string(f), func(t *testing.T) {
				got := made[f][tr.tag]
				if tr.stops != "" {
					tr.checkFailure(t, sent[tr.tag], got)
					return
				}
				if status := connect.Status(t, tr.tag); status.Task != "RUNNING" || got.usage != "" {
					t.Fatalf("Debezium is %s: %s\nwalpost says: %s", status.Task, causes(status.Trace), got.usage)
				}
				if tr.deadLetters != (len(got.deadLetters) > 0) {
					t.Errorf("dead letters: %q", got.deadLetters)
				}
				tr.compare(t, sent[tr.tag], got)
				compared[f] += len(got.records)
				refused[f] += len(got.deadLetters)
			})
		}
	}
	t.Logf("%d configs, %d records compared, %d rows refused by both; %d configs and %d records again after conversion",
		len(trials), compared[asItIs], refused[asItIs], len(commonScenarios), compared[converted])

	t.Run("a stopped connector frees its slot and can start afresh", func(t *testing.T) {
		tag := trials[0].tag
		connect.Stop(t, tag)
		rig.Eventually(t, "the slot to be free", func() bool { return !pg.Slot(tag).Active })
		connect.ResetOffsets(t, tag)
		connect.Resume(t, tag)
		rig.Eventually(t, "the slot to be taken", func() bool { return pg.Slot(tag).Active })
	})
}

var tagInTopic = regexp.MustCompile(`case\d\d`)

// collect returns Debezium's records by tag, once each trial has as many as walpost
// made, or nothing new has come for a while. A heartbeat's topic has its own entry.
func collect(t *testing.T, topics *topicLog, trials []*trial, made map[string]*outcome) map[string][]*kgo.Record {
	t.Helper()
	const quiet = 30 * time.Second
	sent := map[string][]*kgo.Record{}
	for grew := time.Now(); time.Since(grew) < quiet; time.Sleep(2 * time.Second) {
		for _, r := range topics.next(t) {
			tag := tagInTopic.FindString(r.Topic)
			if isHeartbeat(r.Topic) {
				tag += " heartbeat"
			} else {
				grew = time.Now()
			}
			sent[tag] = append(sent[tag], r)
		}
		if !slices.ContainsFunc(trials, func(tr *trial) bool {
			return tr.stops == "" && len(sent[tr.tag]) < len(made[tr.tag].records) ||
				tr.stops == "" && made[tr.tag].heartbeat != nil && len(sent[tr.tag+" heartbeat"]) == 0
		}) {
			break
		}
	}
	for _, tr := range trials {
		if beats := sent[tr.tag+" heartbeat"]; len(beats) > 0 {
			sent[tr.tag] = append(sent[tr.tag], beats[0])
		}
	}
	return sent
}

func (tr *trial) checkFailure(t *testing.T, sent []*kgo.Record, got *outcome) {
	t.Helper()
	if len(sent) > 0 {
		t.Fatalf("Debezium sent %s", tr.describe(sent[0]))
	}
	rig.Eventually(t, "Debezium to fail", func() bool { return connect.Status(t, tr.tag).Task == "FAILED" })
	if trace := connect.Status(t, tr.tag).Trace; !strings.Contains(trace, tr.stops) {
		t.Errorf("Debezium failed with %s, want %q", causes(trace), tr.stops)
	}
	switch {
	case tr.usage != "" && !strings.Contains(got.usage, tr.usage):
		t.Errorf("walpost says %q, want %q", got.usage, tr.usage)
	case tr.usage == "" && (len(got.deadLetters) != 1 || len(got.records) != 1):
		t.Errorf("walpost made %d records and the dead letters %q, want one of each; %s", len(got.records), got.deadLetters, got.usage)
	}
}

func causes(trace string) []string {
	return slices.DeleteFunc(strings.Split(trace, "\n"), func(line string) bool { return strings.HasPrefix(line, "\t") })
}

// compare pairs records by their id header, then checks the order on each partition.
func (tr *trial) compare(t *testing.T, sent []*kgo.Record, walpost *outcome) {
	t.Helper()
	made := walpost.records
	if len(made) == 0 {
		t.Fatalf("walpost made no record; dead letters: %q", walpost.deadLetters)
	}
	if walpost.heartbeat != nil {
		made = append(slices.Clip(made), walpost.heartbeat)
	}
	want, wantOrder := tr.index(sent)
	got, gotOrder := tr.index(made)
	all := maps.Clone(want)
	maps.Copy(all, got)
	differences := 0
	for _, id := range slices.Sorted(maps.Keys(all)) {
		if want[id] != got[id] && differences < 5 {
			differences++
			t.Errorf("event %q:\n%s", id, contrast(want[id], got[id]))
		}
	}
	if differences == 0 && (len(sent) != len(made) || !maps.Equal(wantOrder, gotOrder)) {
		t.Errorf("Debezium sent %d records in the order %v\nwalpost made %d in the order %v", len(sent), wantOrder, len(made), gotOrder)
	}
}

func (tr *trial) index(records []*kgo.Record) (byID, order map[string]string) {
	byID, order = map[string]string{}, map[string]string{}
	for _, r := range records {
		id := rig.Header(r, "id")
		if byID[id] += tr.describe(r); r.Key != nil {
			order[fmt.Sprint(r.Topic, "/", r.Partition)] += " " + id
		}
	}
	return byID, order
}

var (
	uuidText  = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
	clockTime = regexp.MustCompile(`\d{13}`)
)

// describe prints all of a record but what Debezium cannot repeat: its run id, the
// time at which it handled a row or a heartbeat, and the partition of a record with no key.
func (tr *trial) describe(r *kgo.Record) string {
	show := func(b []byte) string {
		if b == nil {
			return "nil"
		}
		return "`" + string(b) + "`"
	}
	text := "topic " + r.Topic
	if r.Key != nil {
		text += fmt.Sprint("\npartition ", r.Partition)
	}
	if !r.Timestamp.IsZero() && time.Since(r.Timestamp).Abs() > time.Hour {
		text += fmt.Sprint("\ntimestamp ", r.Timestamp.UnixMilli())
	}
	value := show(r.Value)
	if isHeartbeat(r.Topic) {
		value = clockTime.ReplaceAllString(value, "TIME")
	}
	lines := []string{text, "key " + show(r.Key), "value " + value}
	for _, h := range r.Headers {
		value := show(h.Value)
		if h.Key == "__debezium.context.runId" {
			value = uuidText.ReplaceAllString(value, "UUID")
		}
		lines = append(lines, "header "+h.Key+" "+value)
	}
	return strings.Join(lines, "\n")
}

// contrast shows both texts around the first byte that differs.
func contrast(debezium, walpost string) string {
	at := 0
	for at < min(len(debezium), len(walpost)) && debezium[at] == walpost[at] {
		at++
	}
	around := func(text string) string { return text[max(at-120, 0):min(at+240, len(text))] }
	return fmt.Sprintf("Debezium: %q\nwalpost:  %q", around(debezium), around(walpost))
}
