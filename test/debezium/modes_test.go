package debezium_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

func TestOnlyNewSlotCreatesASlotAndTheSnapshotHappensOnce(t *testing.T) {
	s := newSite(t)
	s.Exec(`CREATE TABLE orders (n int)`)
	s.Insert("a1", "b1")
	s.Walpost(2, "run --debezium "+s.files(), `slot "debezium" does not exist`, "--new-slot")
	s.Walpost(2, "run --new-slot --debezium "+s.files("publication.autocreate.mode=disabled"), "publication.autocreate.mode is disabled")
	s.Walpost(2, "run --new-slot --debezium "+s.files("snapshot.mode=always", "column.exclude.list=x"), "snapshot.mode", "column.exclude.list")
	s.Walpost(2, "run --new-slot --debezium "+s.files(".table.field.event.key=absent"), `"absent", which does not exist`)
	s.Walpost(2, "run --new-slot --debezium "+s.files("table.include.list=outbox"), "captures no table")
	s.Walpost(2, "run --new-slot --debezium "+connectorFile(t, s.keys), "value.converter", "--worker")
	equal(t, "what the refusals left", s.footprint(), "")

	s.Stop(s.Relay(s.flags("--new-slot")...))
	// Debezium's default would be every change of every table, which makes updates of orders fail.
	equal(t, "the publication", s.query(`SELECT concat_ws(' ', tablename, puballtables, pubinsert, pubupdate, pubdelete, pubtruncate)
		FROM pg_publication JOIN pg_publication_tables USING (pubname)`), "outbox f t f f f")
	s.Insert("a2")
	relay := s.Relay(s.flags("--new-slot", "--set", "snapshot.mode=when_needed")...)
	s.expect("a1", "b1", "a2")

	// Debezium would make a lost slot anew, and under when_needed send the table again.
	s.Stop(relay)
	rig.Eventually(t, "the slot to be free", func() bool { return !s.Slot(slot).Active })
	s.Exec(`SELECT pg_drop_replication_slot($1)`, slot)
	s.Launch(s.flags("--new-slot", "--set", "snapshot.mode=when_needed")...).WaitUnready("walpost recover")
	equal(t, "whether the slot exists", s.Slot(slot).Exists, false)
}

func TestNoDataSkipsTheRowsAndTopicsAreCreatedByGroup(t *testing.T) {
	s := newSite(t, "snapshot.mode=no_data", "publication.autocreate.mode=no_tables",
		"topic.creation.default.partitions=2", "topic.creation.default.replication.factor=-1", "topic.creation.default.segment.ms=777777",
		"topic.creation.groups=wide", "topic.creation.wide.include=.*-wide.*", "topic.creation.wide.exclude=.*-not",
		"topic.creation.wide.partitions=5")
	s.Insert("a-old")
	s.Relay(s.flags("--new-slot")...)
	s.Insert("a1")
	s.Exec(`INSERT INTO outbox SELECT suffix, $1 || suffix, 'k' FROM unnest('{-wide,-wide-not}'::text[]) suffix`, s.Aggregate)
	s.expect("a1")
	for topic, partitions := range map[string]int{s.Topic: 2, s.Topic + "-wide": 5, s.Topic + "-wide-not": 2} {
		equal(t, "the partitions of "+topic, len(kafka.Partitions(t, topic)), partitions)
		described, err := kafka.Admin.DescribeTopicConfigs(t.Context(), topic)
		if err != nil || !slices.ContainsFunc(described[0].Configs, func(c kadm.Config) bool { return c.Key == "segment.ms" && c.MaybeValue() == "777777" }) {
			t.Errorf("%s lacks the default group's segment.ms (%v)", topic, err)
		}
	}
}

func TestAPublicationOfAllTablesGivesOnlyTheOutboxsInserts(t *testing.T) {
	s := newSite(t)
	s.Exec(`CREATE TABLE orders (` + siteColumns + `)`)
	s.Insert("a-before-the-slot")
	s.asDebeziumLeftIt()
	s.Insert("a1")
	relay := s.Relay(s.flags()...)
	s.Exec(strings.Replace(s.InsertSQL("b-order"), "outbox", "orders", 1))
	s.Exec(`UPDATE outbox SET payload = '{}'; DELETE FROM outbox; TRUNCATE outbox`)
	// A dead letter is a row of a published table too.
	s.Exec(`INSERT INTO outbox VALUES ('no-route', NULL, 'c')`)
	s.Insert("a2")
	s.expect("a1", "a2")
	equal(t, "the dead letters", s.query(`SELECT encode(event_id, 'escape') FROM walpost.dead_letters`), "no-route")
	relay.WaitLog("an outbox row was updated")
	s.Walpost(0, "dead-letters discard --yes "+s.query(`SELECT id::text FROM walpost.dead_letters`)+" --debezium "+s.files())
	relay.WaitReady()
}

func TestAFilteredPublicationThatLacksATableIsNotAltered(t *testing.T) {
	s := newSite(t, "publication.autocreate.mode=filtered", "table.include.list=public.outbox.*")
	s.Exec(`CREATE TABLE outbox2 (` + siteColumns + `); CREATE PUBLICATION ` + publication + ` FOR TABLE outbox`)
	s.Exec(`SELECT pg_create_logical_replication_slot($1, 'pgoutput')`, slot)
	s.Walpost(2, "run --debezium "+s.files(), `ADD TABLE "public"."outbox2"`)
	s.Walpost(2, "run --debezium "+s.files("publication.name=mistyped"), `publication "mistyped" does not exist`)
	equal(t, "the published tables", s.query(`SELECT tablename::text FROM pg_publication_tables`), "outbox")
}

func TestHeartbeatsAndTheirQueryRunUnderEitherDelivery(t *testing.T) {
	for support, transactional := range map[string]bool{"requested": false, "required": true} {
		t.Run("exactly.once.support "+support, func(t *testing.T) {
			// The message would be a good event if it were transactional.
			s := newSite(t, decode, plainValue, "exactly.once.support="+support, "heartbeat.interval.ms=200",
				`heartbeat.action.query=INSERT INTO beats VALUES (now()); SELECT pg_logical_emit_message(false, 'beat', `+
					`'{"id":"beat","aggregate_type":"@@","aggregate_id":"k","payload":"x"}')`)
			s.Exec(`CREATE TABLE beats (at timestamptz)`)
			s.asDebeziumLeftIt()
			relay := s.Relay(s.flags()...)
			beatTopic := "__debezium-heartbeat." + s.Aggregate
			beat := kafka.WaitRecords(t, 3, beatTopic)[0]
			equal(t, "a heartbeat's key", string(beat.Key), "Struct{serverName="+s.Aggregate+"}")
			equal(t, "its value", clockTime.ReplaceAllString(string(beat.Value), "TIME"), `{"ts_ms":TIME}`)
			rig.Eventually(t, "the query to run", func() bool { return rig.Value[bool](s.Postgres, `SELECT count(*) >= 3 FROM beats`) })
			s.Insert("a1")
			equal(t, "whether events are transactional", kafka.WaitRecords(t, 1, s.Topic)[0].Attrs.IsTransactional(), transactional)

			s.Exec(`DROP TABLE beats`)
			relay.WaitLog("heartbeat.action.query")
			kafka.WaitRecords(t, int(kafka.Count(t, beatTopic))+2, beatTopic)
			s.Insert("a2")
			s.expect("a1", "a2")
			relay.WaitReady()
			s.Stop(relay)
		})
	}
}

func TestFlagsStandInForTheFilesAddresses(t *testing.T) {
	s := newSiteOn(t, rig.PostgresOptions{Passwords: true}, "database.hostname=${secrets:prod/db:host}", "database.password=of-another-role",
		"producer.override.bootstrap.servers=${env:UNSET}")
	s.Exec(`CREATE ROLE relay LOGIN SUPERUSER PASSWORD 'its-own'`)
	s.asDebeziumLeftIt()
	s.Walpost(2, "run --debezium "+s.files(), "database.hostname", "UNSET is not set")
	url := fmt.Sprintf("postgres://relay:its-own@%s/postgres", s.Addr())
	s.Stop(s.Relay(s.flags("--postgres", url, "--kafka", kafka.Addr())...))
	// A URL without a password leaves the connector's in force.
	s.Relay(s.flags("--postgres", strings.Replace(url, ":its-own", "", 1), "--kafka", kafka.Addr(), "--set", "database.password=its-own")...)
	s.Insert("a1")
	s.expect("a1")
	shop.Mentions(t, s.query(`SELECT usename::text FROM pg_stat_replication`), "relay")
}
