package e2e

import (
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

// runScript runs script as role, and returns the notices and warnings that it raises.
func runScript(t *testing.T, s *shop.Shop, role, script string) (notices string) {
	t.Helper()
	config, err := pgconn.ParseConfig(s.URLWith(rig.URLOptions{User: role}))
	if err != nil {
		t.Fatal(err)
	}
	config.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) { notices += notice.Message + "\n" }
	conn, err := pgconn.ConnectConfig(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close(t.Context())
	if err := conn.Exec(t.Context(), script).Close(); err != nil {
		t.Fatalf("the script failed as role %s: %v\n%s", role, err, script)
	}
	return notices
}

func TestPrintedSQLIsIdempotentAndRunsAsTheTableOwner(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Exec(`CREATE ROLE app LOGIN; CREATE ROLE relay LOGIN; ALTER TABLE outbox OWNER TO app;
		REVOKE CREATE ON SCHEMA public FROM PUBLIC; GRANT CREATE ON DATABASE postgres TO app`)
	offlineScript := rig.MustRun(t, "init", "--print", "--role", "relay")
	connectedScript := s.Walpost(0, "init --print --role relay")
	for _, script := range []string{offlineScript, offlineScript, connectedScript} {
		shop.Mentions(t, runScript(t, s, "app", script), `a superuser must run: ALTER ROLE "relay" REPLICATION;`)
	}
	shop.Mentions(t, offlineScript, "Part 1: for a superuser", "GRANT CREATE ON DATABASE", "Part 2: for the outbox's owner")
	runScript(t, s, "postgres", offlineScript)
	equal(t, "warnings once the role may stream", runScript(t, s, "app", offlineScript), "")

	s.URL = s.URLWith(rig.URLOptions{User: "relay"})
	s.Relay()
	s.Insert("a1")
	s.Expect("a1")
}

func TestPrintedSQLForPollingIsIdempotentAndRunsAfterAnotherRoleRanIt(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{})
	s.Exec(`CREATE ROLE app LOGIN; CREATE ROLE relay LOGIN`)
	s.Config = "source: poll\n"
	script := s.Walpost(0, "init --print --role relay")
	runScript(t, s, "postgres", script)
	s.Exec(`ALTER TABLE outbox OWNER TO app`)
	runScript(t, s, "app", script)
	equal(t, "index count", rig.Value[int](s.Postgres, `SELECT count(*) FROM pg_indexes WHERE tablename = 'outbox'`), 2)
	s.URL = s.URLWith(rig.URLOptions{User: "relay"})
	s.Walpost(0, "check", "failures: 0")
}
