package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/walpost/walpost/test/manual"
	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

// exactlyOnce gives the shop the manual's config, with an id of its own: the rig's
// clusters are copies of one, and so share a system id.
func exactlyOnce(t *testing.T, s *shop.Shop) *shop.Shop {
	s.Config = strings.Replace(manual.Open(t, docs+"exactly-once.md").Block("Set up", "yaml"), "walpost.shop", s.Aggregate, 1) + "\n"
	return s
}

// rewind runs work, and then puts the slot back to where it was, as a crash of Postgres can.
func rewind(t *testing.T, s *shop.Shop, work func()) {
	s.Exec(`SELECT pg_copy_logical_replication_slot('walpost', 'earlier')`)
	work()
	waitFree(t, s)
	s.Exec(`SELECT pg_drop_replication_slot('walpost'), pg_copy_logical_replication_slot('earlier', 'walpost'), pg_drop_replication_slot('earlier')`)
}

func TestExactlyOnceRepeatsNothingThroughKills(t *testing.T) {
	s := exactlyOnce(t, shop.Open(t, kafka))
	relay := s.Relay()
	witness(s)
	wait := write(t, s, 300)
	for range 6 {
		rig.Eventually(t, "events", func() bool {
			s.Insert("z" + fmt.Sprint(time.Now().UnixNano()))
			published, _ := relay.LookupMetric("walpost_events_published_total")
			return published > 0
		})
		relay.Kill()
		relay = s.Relay()
	}
	wait()
	s.Expect(commitOrder(s)...)
}

func TestExactlyOnceResumesInsideATransactionLargerThanTheBuffer(t *testing.T) {
	s := exactlyOnce(t, shop.Open(t, kafka))
	plain := s.Config + "buffer: 64kB\n"
	s.Config = plain + "max_rate: 200\n"
	relay := s.Relay()
	s.InsertMany("e", 4000, 200)
	kafka.WaitRecords(t, 100, s.Topic)
	relay.Kill()
	if n := len(kafka.Read(t, s.Topic)); n == 4000 {
		t.Fatal("the kill came after the whole transaction")
	}
	s.Config = plain
	s.Relay()
	s.Expect(shop.Numbered("e", 4000)...)
}

func TestExactlyOnceSkipsWhatTheSlotSendsAgainAndKeepsItsDeadLetters(t *testing.T) {
	s := withSlot(t, exactlyOnce(t, shop.Open(t, kafka)))
	rewind(t, s, func() {
		relay := s.Relay()
		s.Exec(strings.Join([]string{s.InsertSQL("a1"), oversizedSQL(s, "a2"), s.InsertSQL("a3"), malformedSQL(s, "b1"), s.InsertSQL("c1")}, ";"))
		s.Expect("a1", "c1")
		s.Stop(relay)
	})
	s.Relay()
	s.Insert("c2")
	s.Expect("a1", "c1", "c2")
	equal(t, "letters", openLetters(s), "a2:dead a3:parked b1:dead")
	s.Walpost(0, "dead-letters discard --yes "+letterID(s, "a2"))
	waitLetters(t, s, "b1:dead")
	s.Expect("a1", "c1", "c2", "a3")
}

func TestExactlyOnceCommitsNothingPastADeadLetterThatIsNotDurable(t *testing.T) {
	s := exactlyOnce(t, shop.Open(t, kafka))
	relay := s.Relay()
	s.Exec(`ALTER TABLE walpost.dead_letters ADD CONSTRAINT full_disk CHECK (false)`)
	s.Exec(malformedSQL(s, "a1") + ";" + s.InsertSQL("b1"))
	relay.WaitUnready("full_disk")
	rig.Consistently(t, 2*time.Second, "nothing committed", func() bool { return len(kafka.Read(t, s.Topic)) == 0 })
	relay.Kill()
	s.Exec(`ALTER TABLE walpost.dead_letters DROP CONSTRAINT full_disk`)
	s.Relay()
	s.Expect("b1")
	equal(t, "letters", openLetters(s), "a1:dead")
}

func TestExactlyOnceFencesAPausedLeader(t *testing.T) {
	s := exactlyOnce(t, shop.Open(t, kafka))
	s.Config += "postgres: {timeout: 3s}\n"
	link := s.Link()
	old := s.Relay()
	s.Insert("a1")
	s.Expect("a1")
	link.Blackhole() // what the old leader sends now arrives after its successor's
	s.Insert("a2")
	rig.Eventually(t, "a pending event", func() bool { return old.Metric("walpost_pending_events") == 1 })
	old.Signal(syscall.SIGSTOP)
	s.Brokers = kafka.Addr()
	s.Relay()
	s.Expect("a1", "a2")
	link.Restore()
	old.Signal(syscall.SIGCONT)
	old.WaitLog("standby: waiting")
	s.Insert("a3")
	s.Expect("a1", "a2", "a3")
}

func TestUnansweredCommitCannotCommitALaterTransaction(t *testing.T) {
	const block, unblock = `ALTER TABLE walpost.dead_letters ADD CONSTRAINT full_disk CHECK (false) NOT VALID`,
		`ALTER TABLE walpost.dead_letters DROP CONSTRAINT full_disk`
	s := exactlyOnce(t, shop.Open(t, kafka))
	s.Config = strings.Replace(s.Config, "kafka:\n", "kafka:\n  timeout: 3s\n", 1)
	link := s.Link()
	relay := s.Relay()
	// holdOpen leaves a transaction with all its records written, waiting for a dead letter.
	holdOpen := func(dead, sound string) {
		relay.WaitReady()
		s.Exec(block)
		s.Exec(malformedSQL(s, dead) + ";" + s.InsertSQL(sound))
		relay.WaitUnready("full_disk")
		time.Sleep(2 * time.Second)
	}
	s.Insert("z1")
	s.Expect("z1")
	holdOpen("a1", "b1")
	link.BlackholeExisting() // keeps the commit, to deliver it late
	s.Exec(unblock)
	s.Insert("z2")
	s.Expect("z1", "b1", "z2")
	holdOpen("c1", "d1")
	link.Restore()
	time.Sleep(2 * time.Second)
	relay.Kill()
	s.Exec(unblock)
	s.Relay()
	s.Expect("z1", "b1", "z2", "d1")
	equal(t, "letters", openLetters(s), "a1:dead c1:dead")
}

// Each checkpoint has the fields that 5a974f0 wrote, and covers the waiting events but for one of them.
func TestCheckpointSkipsEventsOnlyIfItIsOfThisSlotAndHistory(t *testing.T) {
	for name, test := range map[string]struct{ field, expectedGap string }{
		"this one":                    {`{}`, ""},
		"another cluster":             {`{"system_id": "1"}`, ""},
		"another timeline":            {`{"timeline": 2}`, "diverged"},
		"another slot or a live copy": {`{"writer": "OTHER"}`, ""},
		"a restored copy":             {`{"latest_commit": "2020-01-01T00:00:00Z"}`, "diverged"},
		"beyond the end of this WAL":  {`{"commit_lsn": 999999999999}`, "diverged"},
	} {
		t.Run(name, func(t *testing.T) {
			s := withSlot(t, exactlyOnce(t, shop.Open(t, kafka)))
			s.Insert("a1", "a2")
			s.Config = strings.Replace(s.Config, "walpost.checkpoints", s.Aggregate, 1)
			kafka.CreateTopic(t, s.Aggregate, 1)
			// A Begin message has the commit LSN in bytes 2 to 9.
			commitCheckpoint(t, s.Aggregate, rig.Value[string](s.Postgres, `
				SELECT (jsonb_build_object('format', 1, 'system_id', sources->'system_id', 'timeline', 1, 'writer', holders[1],
					'latest_commit', now(), 'commit_lsn', (
						SELECT max(('x' || encode(substr(data, 2, 8), 'hex'))::bit(64)::int8) FILTER (WHERE get_byte(data, 0) = ascii('B'))
						FROM pg_logical_slot_peek_binary_changes('walpost', NULL, NULL, 'proto_version', '1', 'publication_names', 'walpost')
						WHERE xid = (SELECT xmin FROM outbox WHERE id = 'a2')
					)) || $1::text::jsonb)::text FROM walpost.slots`, test.field))
			s.Launch()
			s.Insert("a3")
			if test.field == `{}` {
				s.Expect("a3")
			} else {
				s.Expect("a1", "a2", "a3")
			}
			equal(t, "gap", readGapKind(s), test.expectedGap)
		})
	}
}

// Before 17 the slot does not survive, and recover makes a new one.
func TestExactlyOnceSkipsNoNewEventAfterALaggingStandbyIsPromoted(t *testing.T) {
	s, standby, wire := withStandby(t, true)
	relay := exactlyOnce(t, s).Relay()
	if s.Version >= 17 {
		standby.WaitSlotSynced(s.Postgres, "walpost")
	}
	s.Insert("a1")
	s.Expect("a1")
	standby.WaitReplayed(s.Postgres)
	wire.Cut()
	s.InsertMany("erased", 500, 1000)
	s.WaitConfirmed("walpost")
	failOver(s, standby)
	if s.Version < 17 {
		relay.WaitUnready("did not survive a failover")
		s.Stop(relay)
		s.Walpost(0, "recover --accept-gap --yes")
		relay = s.Launch()
	}
	waitForGap(t, s, relay, "diverged", "no longer exist")
	s.Insert("a2")
	s.Expect(slices.Concat([]string{"a1"}, shop.Numbered("erased", 500), []string{"a2"})...)
}

func TestParkedTopicIsReleasedInOrderInEitherMode(t *testing.T) {
	for name, open := range map[string]func(*testing.T) *shop.Shop{
		"exactly-once": func(t *testing.T) *shop.Shop { return exactlyOnce(t, shop.Open(t, kafka)) },
		"polling":      polled,
	} {
		t.Run(name, func(t *testing.T) {
			s := open(t)
			kafka.CreateTopic(t, s.Topic, 1, "cleanup.policy=compact") // refuses every keyless event
			s.Config += "mapping: {columns: {key: []}}\n"
			relay := s.Launch()
			relay.WaitReady()
			s.Insert("a1", "a2")
			relay.WaitUnready("halted")
			s.Walpost(0, "dead-letters park --topic "+s.Topic)
			s.Exec(`INSERT INTO outbox (id, aggregate_type) VALUES ('flows', $1 || '-open')`, s.Aggregate)
			kafka.WaitIDs(t, []string{"flows"}, s.Topic+"-open")
			kafka.AlterTopic(t, s.Topic, "cleanup.policy", "delete")
			s.Insert("a3")
			waitLetters(t, s, "a1:parked a2:parked a3:parked")
			s.Walpost(0, "dead-letters retry --yes --topic "+s.Topic)
			shop.InOrder(t, kafka.WaitRecords(t, 3, s.Topic), []string{"a1", "a2", "a3"})
		})
	}
}

func TestCheckpointOfAnUnknownFormatStopsTheRelay(t *testing.T) {
	s := withSlot(t, exactlyOnce(t, shop.Open(t, kafka)))
	s.Insert("a1")
	s.Config = strings.Replace(s.Config, "walpost.checkpoints", s.Aggregate, 1)
	kafka.CreateTopic(t, s.Aggregate, 1)
	commitCheckpoint(t, s.Aggregate, `{"format": 2}`)
	s.LaunchUnready("not of format 1")
}

// commitCheckpoint uses name as the topic, the key and the transactional id.
func commitCheckpoint(t *testing.T, name, value string) {
	client, err := kgo.NewClient(kgo.SeedBrokers(kafka.Addr()), kgo.TransactionalID(name))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	ctx := context.Background()
	if err = client.BeginTransaction(); err == nil {
		err = client.ProduceSync(ctx, &kgo.Record{Topic: name, Key: []byte(name), Value: []byte(value)}).FirstErr()
	}
	if err == nil {
		err = client.EndTransaction(ctx, kgo.TryCommit)
	}
	if err != nil {
		t.Fatal(err)
	}
}
