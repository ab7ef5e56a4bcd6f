package e2e

import (
	"context"
	"net"
	"strings"
	"testing"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

func TestWrongWALLevelNamesTheFix(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{Settings: map[string]string{"wal_level": "minimal", "max_wal_senders": "0"}}).WithOutbox()
	s.Walpost(1, "run", `wal_level is "minimal"`, "ALTER SYSTEM SET wal_level = logical")
	expectUntouched(t, s)
}

func TestMappingMistakesExitTwoAndNameTheFix(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{})
	s.Walpost(2, "run", "table public.outbox does not exist", "walpost init")
	s.Exec(`CREATE TABLE "OutboxMessages" (id uuid, "Content" text, kind text)`)
	s.Walpost(2, "run", `these look like outboxes: public."OutboxMessages"`, "tables: [")
	output := s.Walpost(2, "run --table OutboxMessages", "no payload column", `"Content" text`, "mapping:\n  columns:\n    payload: \"Content\"")

	s.Config = "mapping: {topic: 'a b.{knd}', columns: {payload: Content, partition: kind}}"
	s.Walpost(2, "run --table OutboxMessages", `partition column "kind" is text`, `names column "knd"`, "can never be legal")
	s.Config = "kafka: {compressor: lz4}\nbuffer: lots"
	s.Walpost(2, "run", `line 1: unknown key "kafka.compressor"; did you mean "kafka.compression"?`, "line 2: buffer must be a size")
	s.Config = ""
	s.Walpost(2, "run --slot My-Slot", "lower-case letters")
	s.Walpost(2, "run --kafak x:1", "unknown flag", "walpost run --help")
	expectUntouched(t, s)

	_, columns, _ := strings.Cut(output, "mapping:\n  columns")
	s.Config = "mapping:\n  columns" + columns
	s.Relay("--table", "OutboxMessages")
}

func TestMissingPrivilegesAndWrongPasswordNameTheFix(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{Passwords: true}).WithOutbox()
	s.Exec(`CREATE ROLE relay LOGIN PASSWORD 'right-secret'`)
	s.URL = s.URLWith(rig.URLOptions{User: "relay", Password: "wrong-secret"})
	output := s.Walpost(1, "run", "password authentication failed", "correct the password")
	s.URL = "postgres://relay:wrong-secret/@[::1"
	output += s.Walpost(2, "run", "malformed")
	equal(t, "password in the output", strings.Contains(output, "secret"), false)

	s.URL = s.URLWith(rig.URLOptions{User: "relay", Password: "right-secret"})
	s.Walpost(1, "run", `ALTER ROLE "relay" REPLICATION`)
	s.Exec(`ALTER ROLE relay REPLICATION`)
	s.Walpost(1, "run", "permission denied", `GRANT SELECT ON "public"."outbox" TO "relay"`)
	s.Exec(`GRANT SELECT ON outbox TO relay`)
	s.Walpost(1, "run", "permission denied", "walpost init --print")
	expectUntouched(t, s)

	s.Exec(s.Walpost(0, "init --print"))
	s.Relay()
	s.Insert("a1")
	s.Expect("a1")
}

func TestRunWaitsOutServersThatAreNotUpYet(t *testing.T) {
	s := shop.Open(t, kafka)
	link := s.Link()
	link.Cut()
	s.Postgres.Stop(rig.Fast)
	relay := s.Launch()
	relay.WaitUnready("start Postgres")
	status, _ := relay.Get("/healthz")
	equal(t, "/healthz", status, 200)
	s.Start()
	shop.Mentions(t, relay.WaitUnready("cannot reach Kafka broker "+link.Addr()), "correct --kafka")
	s.Insert("a1")
	link.Restore()
	relay.WaitReady()
	s.Expect("a1")
}

func TestFlagsBeatVariablesWhichBeatTheFile(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Config = "postgres: {slot: from_file, url: '${DB}'}\nkafka: {brokers: [" + s.Brokers + "]}"
	for slot, cmd := range map[string]rig.Command{
		"from_file":     {},
		"from_variable": {Env: []string{"WALPOST_SLOT=from_variable"}},
		"from_flag":     {Env: []string{"WALPOST_SLOT=ignored"}, Args: []string{"--slot", "from_flag"}},
	} {
		cmd.Config, cmd.Env = s.Config, append(cmd.Env, "DB="+s.URL)
		rig.StartRelay(t, cmd).WaitReady()
		equal(t, slot+" is active", s.Slot(slot).Active, true)
	}
	host, port, _ := net.SplitHostPort(s.Addr())
	result := rig.Command{Args: []string{"init"}, Env: []string{"PGHOST=" + host, "PGPORT=" + port, "PGUSER=postgres"}}.Run(t)
	equal(t, "init by PG* variables", result.Code, 0)
	shop.Mentions(t, rig.MustRun(t, "version"), "walpost ")
}

func TestBusyListenAddressFailsTheStart(t *testing.T) {
	s := shop.Open(t, kafka)
	busy, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = busy.Close() }()
	result := s.Command("run", "--listen", busy.Addr().String()).Run(t)
	equal(t, "exit code", result.Code, 1)
	shop.Mentions(t, result.Stderr, "--listen")
}

func TestInitCreatesEverythingButTheSlotAndCanRepeat(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{})
	s.Walpost(0, "init --print", "CREATE PUBLICATION")
	expectUntouched(t, s)
	s.Walpost(0, "init", "CREATE TABLE", "CREATE PUBLICATION", "Ready")
	equal(t, "second init", s.Walpost(0, "init"), "Ready for `walpost run`.\n")
	equal(t, "slot", s.Slot("walpost").Exists, false)
}

func TestApplicationStillUpdatesAndDeletesKeylessTables(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Exec(`CREATE TABLE keyless (x int); INSERT INTO keyless VALUES (1)`)
	s.Relay()
	s.Insert("a1")
	s.Exec(`UPDATE keyless SET x = 2; DELETE FROM keyless; UPDATE outbox SET event_type = 'x'; DELETE FROM outbox`)
	s.Exec(s.InsertSQL("a2") + `; DELETE FROM outbox`)
	s.Expect("a1", "a2")
	equal(t, "published tables", rig.Value[string](s.Postgres, `SELECT string_agg(tablename, ',') FROM pg_publication_tables`), "outbox")
}

func TestPoolerThatIgnoresReplicationIsRecognised(t *testing.T) {
	s := shop.Open(t, kafka)
	pooler := s.TamperingProxy(rig.Tamper{Startup: func(params map[string]string) { delete(params, "replication") }})
	s.URL = s.URLWith(rig.URLOptions{Addr: pooler.Addr()})
	s.Walpost(1, "run", "connect directly to Postgres")
}

func TestSlotOfOtherSourcesIsRefusedWhetherHeldOrFree(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Exec(`CREATE TABLE second (LIKE outbox INCLUDING DEFAULTS)`)
	s.Exec(`CREATE DATABASE billing`)
	s.ExecIn("billing", `CREATE TABLE outbox (`+shop.Columns+`)`)
	relay := s.Relay()
	s.Exec(`SELECT pg_create_logical_replication_slot('foreign', 'test_decoding')`)
	refused := func() {
		s.Walpost(2, "run --table second", "carries tables [public.outbox], not [second]", "--slot")
		s.Walpost(2, "run --table outbox,second", "init --update-sources")
		s.Walpost(2, "run --postgres "+s.URLWith(rig.URLOptions{Database: "billing"}), `belongs to database "postgres"`)
		s.Walpost(2, "run --slot foreign", `plugin "test_decoding"`)
	}
	refused()
	s.Walpost(1, "init --update-sources --table outbox,second", "stop every relay")
	s.Stop(relay)
	waitFree(t, s)
	s.Insert("a1")
	refused()

	s.Walpost(0, "init --update-sources --table outbox,second", `ADD TABLE "public"."second"`)
	s.Exec(strings.Replace(s.InsertSQL("a2"), "outbox", "second", 1))
	s.Walpost(2, "run", "carries tables")
	s.Relay("--table", "outbox,second")
	s.Expect("a1", "a2")
}

func TestUpdateSourcesChangesEverythingOrNothingAndCanRepeat(t *testing.T) {
	t.Parallel()
	// Each case makes the slot's row unwritable for the role that owns the publication.
	for name, denySQL := range map[string]string{
		"role cannot write the schema": `REVOKE INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA walpost FROM owner`,
		"last statement fails":         `ALTER TABLE walpost.slots ADD CONSTRAINT denied CHECK (false) NOT VALID`,
	} {
		t.Run(name, func(t *testing.T) {
			s := shop.Open(t, kafka)
			s.Exec(`CREATE TABLE second (LIKE outbox); CREATE ROLE owner LOGIN REPLICATION`)
			s.Walpost(0, "init --role owner --table outbox,second")
			s.Exec(`ALTER TABLE outbox OWNER TO owner; ALTER TABLE second OWNER TO owner; ALTER PUBLICATION walpost OWNER TO owner`)
			s.Stop(s.Relay("--table", "outbox,second"))
			waitFree(t, s)
			s.Exec(denySQL)
			const update = "init --update-sources --yes --table outbox"
			s.Walpost(1, update+" --postgres "+s.URLWith(rig.URLOptions{User: "owner"}))
			equal(t, "published tables", rig.Value[int](s.Postgres, `SELECT count(*) FROM pg_publication_tables`), 2)
			equal(t, "verdict", s.ReadStatus("--table", "outbox,second").Verdict, "stopped")

			s.Exec(`ALTER TABLE walpost.slots DROP CONSTRAINT IF EXISTS denied`)
			s.Walpost(0, update, `DROP TABLE "public"."second"`)
			s.Walpost(0, update, "now carries [public.outbox]")
		})
	}
}

func TestUpdateSourcesRemovesATableThatAlreadyLeftThePublication(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Exec(`CREATE TABLE second (LIKE outbox)`)
	s.Stop(s.Relay("--table", "outbox,second"))
	waitFree(t, s)
	s.Insert("a1")
	s.Exec(`ALTER PUBLICATION walpost DROP TABLE second`)
	s.Walpost(0, "init --update-sources --yes", "now carries [public.outbox]")
	relay := s.Relay()
	s.Expect("a1")
	expectNoFalseGap(t, s, relay)
}
