// Package apps tests the two ends of the pattern: the packages for Go applications,
// the manual's SQL for other languages, and the example.
package apps

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/lib/pq"

	"github.com/walpost/walpost/inbox"
	"github.com/walpost/walpost/outbox"
	"github.com/walpost/walpost/test/rig"
)

var kafka *rig.Kafka

func TestMain(m *testing.M) {
	rig.Main(func(p *rig.Program) int {
		kafka = rig.StartKafka(p, rig.KafkaOptions{Links: 1})
		return m.Run()
	})
}

// driver is the packages' API over one way to reach Postgres.
type driver struct {
	// write gives body a function that writes in one transaction, which commits unless body fails.
	write func(o outbox.Outbox, body func(write writeFunc) error) error
	// apply gives effect a function that runs SQL in the event's transaction.
	apply func(in inbox.Inbox, id string, effect func(exec execFunc) error) (bool, error)
	prune func(in inbox.Inbox, retain time.Duration) (int64, error)
}

type (
	writeFunc = func(outbox.Event) (string, error)
	execFunc  = func(statement string) error
)

// eachDriver runs test once for each driver, in turn, connected to url.
func eachDriver(t *testing.T, url string, test func(t *testing.T, d driver)) {
	t.Run("pgx", func(t *testing.T) { test(t, pgxDriver(t, url, pgx.QueryExecModeCacheStatement)) })
	// The mode that applications behind PgBouncer use, in which the server names no types.
	t.Run("pgx-simple", func(t *testing.T) { test(t, pgxDriver(t, url, pgx.QueryExecModeSimpleProtocol)) })
	t.Run("sql-pgx", func(t *testing.T) { test(t, sqlDriver(t, "pgx", url)) })
	t.Run("sql-pq", func(t *testing.T) { test(t, sqlDriver(t, "postgres", url)) })
}

func pgxDriver(t *testing.T, url string, mode pgx.QueryExecMode) driver {
	ctx := context.Background()
	conf, err := pgxpool.ParseConfig(url)
	must(t, err)
	conf.ConnConfig.DefaultQueryExecMode = mode
	db, err := pgxpool.NewWithConfig(ctx, conf)
	must(t, err)
	t.Cleanup(db.Close)
	return driver{
		write: func(o outbox.Outbox, body func(writeFunc) error) error {
			return pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
				return body(func(e outbox.Event) (string, error) { return o.Write(ctx, tx, e) })
			})
		},
		apply: func(in inbox.Inbox, id string, effect func(execFunc) error) (bool, error) {
			return in.Apply(ctx, db, id, func(tx pgx.Tx) error {
				return effect(func(statement string) error { return errorOf(tx.Exec(ctx, statement)) })
			})
		},
		prune: func(in inbox.Inbox, retain time.Duration) (int64, error) { return in.Prune(ctx, db, retain) },
	}
}

func sqlDriver(t *testing.T, name, url string) driver {
	ctx := context.Background()
	db, err := sql.Open(name, url)
	must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return driver{
		write: func(o outbox.Outbox, body func(writeFunc) error) error {
			tx, err := db.Begin()
			if err != nil {
				return err
			}
			defer func() { _ = tx.Rollback() }()
			if err := body(func(e outbox.Event) (string, error) { return o.WriteSQL(ctx, tx, e) }); err != nil {
				return err
			}
			return tx.Commit()
		},
		apply: func(in inbox.Inbox, id string, effect func(execFunc) error) (bool, error) {
			return in.ApplySQL(ctx, db, id, func(tx *sql.Tx) error {
				return effect(func(statement string) error { return errorOf(tx.Exec(statement)) })
			})
		},
		prune: func(in inbox.Inbox, retain time.Duration) (int64, error) { return in.PruneSQL(ctx, db, retain) },
	}
}

// appURL connects without TLS, on which lib/pq would insist.
func appURL(pg *rig.Postgres, user string) string {
	return pg.URLWith(rig.URLOptions{User: user, Params: map[string]string{"sslmode": "disable"}})
}

// waitBlocked waits until an application's statement waits for a lock.
func waitBlocked(t *testing.T, pg *rig.Postgres, statement string) {
	t.Helper()
	rig.Eventually(t, statement+" to wait for a lock", func() bool {
		return rig.Value[bool](pg, `SELECT EXISTS (SELECT FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND starts_with(query, $1))`, statement)
	})
}

func errorOf[V any](_ V, err error) error { return err }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[V comparable](t *testing.T, what string, got, want V) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}
