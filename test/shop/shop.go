// Package shop is the application that the end-to-end tests play: a database of
// its own with the standard outbox, and a topic of its own on a shared Kafka.
package shop

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/walpost/walpost/test/rig"
)

// Shop is one test's database and topic.
type Shop struct {
	*rig.Postgres
	Kafka *rig.Kafka
	// Aggregate is an aggregate type that no other test has, and Topic its topic.
	Aggregate, Topic string

	// URL, Brokers and Config are what commands are given; a test may change them.
	URL, Brokers, Config string
	// Env holds further NAME=value pairs for commands.
	Env []string

	t *testing.T
}

var opened atomic.Int64

// Bare starts an empty database, and makes the test parallel.
func Bare(t *testing.T, kafka *rig.Kafka, opts rig.PostgresOptions) *Shop {
	t.Helper()
	t.Parallel()
	pg := rig.StartPostgres(t, opts)
	aggregate := fmt.Sprintf("shop%d", opened.Add(1))
	return &Shop{Postgres: pg, Kafka: kafka, Aggregate: aggregate, Topic: "outbox.event." + aggregate, URL: pg.URL(), Brokers: kafka.Addr(), t: t}
}

// Open is Bare with an outbox like the standard one, but with text ids that tests
// can read. It creates neither the publication nor the slot.
func Open(t *testing.T, kafka *rig.Kafka) *Shop {
	t.Helper()
	return Bare(t, kafka, rig.PostgresOptions{}).WithOutbox()
}

// Columns are those of Open's outbox.
const Columns = `id text, aggregate_type text, aggregate_id text, event_type text DEFAULT 'Placed',
	payload jsonb DEFAULT '{}', headers jsonb, created_at timestamptz DEFAULT clock_timestamp()`

// WithOutbox creates Open's outbox.
func (s *Shop) WithOutbox() *Shop {
	s.t.Helper()
	s.Exec(`CREATE TABLE outbox (` + Columns + `)`)
	return s
}

// Link sends later commands to Kafka by a route that the test can cut.
func (s *Shop) Link() *rig.Link {
	s.t.Helper()
	link := s.Kafka.Link(s.t)
	s.Brokers = link.Addr()
	return link
}

// Command returns walpost with these arguments, pointed at the shop by variables.
func (s *Shop) Command(args ...string) rig.Command {
	return rig.Command{Args: args, Config: s.Config, Env: append([]string{"WALPOST_POSTGRES=" + s.URL, "WALPOST_KAFKA=" + s.Brokers}, s.Env...)}
}

// Walpost runs a command that must exit with code, and returns all its output, in
// which each of the phrases must occur.
func (s *Shop) Walpost(code int, args string, phrases ...string) string {
	s.t.Helper()
	if args == "run" || strings.HasPrefix(args, "run ") {
		args += " --listen " + rig.FreeAddr(s.t)
	}
	result := s.Command(strings.Fields(args)...).Run(s.t)
	output := result.Stdout + DecodeFatalLine(result.Stderr)
	if result.Code != code {
		s.t.Fatalf("walpost %s exited %d, want %d", args, result.Code, code)
	}
	Mentions(s.t, output, phrases...)
	return output
}

// Mentions fails unless text holds each phrase.
func Mentions(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Fatalf("%q is missing from:\n%s", phrase, text)
		}
	}
}

// Launch starts a relay without waiting for it.
func (s *Shop) Launch(args ...string) *rig.Relay {
	s.t.Helper()
	return rig.StartRelay(s.t, s.Command(args...))
}

// Relay starts a relay and waits until it leads.
func (s *Shop) Relay(args ...string) *rig.Relay {
	s.t.Helper()
	relay := s.Launch(args...)
	relay.WaitLog(`"streaming"`)
	relay.WaitReady()
	return relay
}

// Stop stops a relay, which must exit 0.
func (s *Shop) Stop(relay *rig.Relay) {
	s.t.Helper()
	if code := relay.Stop(); code != 0 {
		s.t.Fatalf("the relay exited %d on SIGTERM", code)
	}
}

// Insert commits one event for each id. An id's first letter is its key, so that
// "a1" and "a2" share one.
func (s *Shop) Insert(ids ...string) {
	s.t.Helper()
	for _, id := range ids {
		s.Exec(s.InsertSQL(id))
	}
}

// InsertSQL is the statement that Insert runs.
func (s *Shop) InsertSQL(id string) string {
	return fmt.Sprintf(`INSERT INTO outbox (id, aggregate_type, aggregate_id) VALUES ('%s', '%s', '%s')`, id, s.Aggregate, id[:1])
}

// InsertMany commits n events of about size bytes on 50 keys, in one transaction.
// Their ids are prefix and a number from 1.
func (s *Shop) InsertMany(prefix string, n, size int) {
	s.t.Helper()
	s.Exec(`INSERT INTO outbox (id, aggregate_type, aggregate_id, payload)
		SELECT $1 || i, $2, (i % 50)::text, jsonb_build_object('pad', repeat('x', $4)) FROM generate_series(1, $3) i`,
		prefix, s.Aggregate, n, size)
}

// Delivered waits until the slot has confirmed all that is committed, and returns the topic's records.
func (s *Shop) Delivered() []*kgo.Record {
	s.t.Helper()
	s.WaitConfirmed("walpost")
	s.Kafka.WaitSettled(s.t, s.Topic)
	return s.Kafka.Read(s.t, s.Topic)
}

// Expect fails unless Delivered holds exactly these ids, once each, and in this
// order on each partition.
func (s *Shop) Expect(ids ...string) {
	s.t.Helper()
	InOrder(s.t, s.Delivered(), ids)
}

// ExpectFirsts is Expect, but lets events repeat after their first occurrence.
func (s *Shop) ExpectFirsts(ids ...string) {
	s.t.Helper()
	InOrder(s.t, Firsts(s.Delivered()), ids)
}

// Firsts drops the repeats of each id.
func Firsts(records []*kgo.Record) []*kgo.Record {
	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Clone(records), func(r *kgo.Record) bool {
		id := rig.Header(r, "id")
		repeat := seen[id]
		seen[id] = true
		return repeat
	})
}

// InOrder fails unless records are exactly ids, in that order on each partition.
func InOrder(t *testing.T, records []*kgo.Record, ids []string) {
	t.Helper()
	got := rig.IDs(records)
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(ids))) {
		t.Fatalf("Kafka has %d events, want %d: %.400s, want %.400s", len(got), len(ids), fmt.Sprint(got), fmt.Sprint(ids))
	}
	rank, last := map[string]int{}, map[string]int{}
	for i, id := range ids {
		rank[id] = i
	}
	for i, r := range records {
		partition := fmt.Sprint(r.Topic, "/", r.Partition)
		if rank[got[i]] < last[partition] {
			t.Fatalf("%s comes after %s on %s", got[i], ids[last[partition]], partition)
		}
		last[partition] = rank[got[i]]
	}
}

// Numbered returns the ids of InsertMany.
func Numbered(prefix string, n int) []string {
	ids := make([]string, n)
	for i := range ids {
		ids[i] = fmt.Sprint(prefix, i+1)
	}
	return ids
}
