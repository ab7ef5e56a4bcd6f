package rig

import (
	"context"

	"github.com/jackc/pgx/v5/pgxpool"
)

// CreateDatabase creates a database in a cluster that several tests share, and returns a
// Postgres that queries it and reports to t. The result must not start or stop the server.
// The database and its replication slots are dropped when the test ends.
func (pg *Postgres) CreateDatabase(t T, name string) *Postgres {
	t.Helper()
	_, err := pg.Pool().Exec(context.Background(), "CREATE DATABASE "+name)
	must(t, "create database "+name, err)
	database := &Postgres{
		Version: pg.Version, t: t, opts: pg.opts, release: pg.release, dir: pg.dir, addr: pg.addr,
		database: name, pools: map[string]*pgxpool.Pool{},
	}
	t.Cleanup(func() {
		database.closePools()
		// DROP DATABASE fails while the WAL sender of a killed relay still holds its slot.
		retry(t, "drop database "+name, func(ctx context.Context) error {
			_, err := pg.Pool().Exec(ctx, "DROP DATABASE "+name+" WITH (FORCE)")
			return err
		})
	})
	return database
}
