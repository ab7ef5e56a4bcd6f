package replication

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/walpost/walpost/decoder"
)

// InsertableColumns returns the quoted names of the columns that an INSERT can set.
func (t *Table) InsertableColumns() (columns []string) {
	for _, a := range t.Attributes {
		if !a.Dropped && !a.Generated {
			columns = append(columns, Quote(a.Name))
		}
	}
	return columns
}

func (r Rows) selectSQL(extra ...string) string {
	var columns []string
	for _, c := range r.Table.Columns {
		columns = append(columns, Quote(c.Name))
	}
	sql := "SELECT " + strings.Join(append(columns, extra...), ", ") + r.from()
	if r.OrderBy != "" {
		sql += " ORDER BY " + r.OrderBy
	}
	return sql
}

func (r Rows) envelope() *decoder.Envelope {
	return &decoder.Envelope{Relation: &r.Table.Relation, Origin: decoder.Backfilled, CommitTime: time.Now()}
}

// eachRow yields the text of each row as it arrives. After an error the connection is
// good only for closing.
func (db *DB) eachRow(ctx context.Context, conn *pgconn.PgConn, rows Rows, sql string, yield func([][]byte) error) error {
	results := conn.Exec(ctx, sql)
	for results.NextResult() {
		reader := results.ResultReader()
		if err := rows.Table.checkFields(reader.FieldDescriptions()); err != nil {
			return err
		}
		for reader.NextRow() {
			if err := yield(reader.Values()); err != nil {
				return err
			}
		}
	}
	return db.readFault(rows, results.Close())
}

// Scan yields each row with the 32 bits of its xmin and whether it meets an SQL
// condition, in bounded memory. It holds a snapshot meanwhile, so yield must not wait
// for anything slow.
func (db *DB) Scan(ctx context.Context, rows Rows, condition string, yield func(env *decoder.Envelope, xmin uint32, met bool) error) error {
	env, width := rows.envelope(), len(rows.Table.Columns)
	return db.withBriskSession(ctx, func(ctx context.Context, conn *pgconn.PgConn) error {
		return db.eachRow(ctx, conn, rows, rows.selectSQL("xmin", "("+condition+"\n)"), func(values [][]byte) error {
			xmin, _ := strconv.ParseUint(string(values[width]), 10, 32) // an xid always is one
			env.Values = values[:width]
			return yield(env, uint32(xmin), string(values[width+1]) == "t")
		})
	})
}

// Copy is rows set aside on the server, in a held cursor. It can be read again and as
// slowly as need be: it keeps no lock and no snapshot, so neither DDL nor vacuum waits.
type Copy struct {
	db   *DB
	conn *pgconn.PgConn
	sets []Rows
}

func declareSQL(set int, rows Rows) string {
	return fmt.Sprintf("DECLARE kept%d SCROLL CURSOR WITH HOLD FOR %s", set, rows.selectSQL())
}

// WithCopy copies the rows and runs work, whose context ends if Postgres shuts down.
func (db *DB) WithCopy(ctx context.Context, sets []Rows, work func(context.Context, *Copy) error) error {
	return db.withSession(ctx, func(ctx context.Context, conn *pgconn.PgConn) error {
		for i, rows := range sets {
			// The lock precedes the snapshot, to which a partition rewritten meanwhile would look empty.
			if err := conn.Exec(ctx, "LOCK "+rows.Table.SQL()+" IN ACCESS SHARE MODE; "+declareSQL(i, rows)).Close(); err != nil {
				return db.readFault(rows, err)
			}
		}
		return work(ctx, &Copy{db: db, conn: conn, sets: sets})
	})
}

// withSession runs work on a connection of its own, which takes cursors and temporary
// slots with it when it closes.
func (db *DB) withSession(ctx context.Context, work func(context.Context, *pgconn.PgConn) error) error {
	pooled, err := db.Acquire(ctx)
	if err != nil {
		return err
	}
	conn := pooled.Hijack().PgConn()
	defer hangUp(conn)
	return db.yield(ctx, backendPID(conn), func(ctx context.Context) error { return work(ctx, conn) })
}

// withBriskSession is withSession for work that holds a lock, a snapshot or a slot while
// it reads. A frozen client cannot give way, so the server ends a session that stops
// reading: by the first limit while it has more to send, and else by the second.
func (db *DB) withBriskSession(ctx context.Context, work func(context.Context, *pgconn.PgConn) error) error {
	return db.withSession(ctx, func(ctx context.Context, conn *pgconn.PgConn) error {
		if err := conn.Exec(ctx, "SET tcp_user_timeout = '10s'; SET idle_session_timeout = '10s'").Close(); err != nil {
			return err
		}
		return work(ctx, conn)
	})
}

// fetchRows is small because the server stores each FETCH's result before sending it.
const fetchRows = 2000

// Read yields every row, from the first.
func (c *Copy) Read(ctx context.Context, yield func(*decoder.Envelope) error) error {
	for i, rows := range c.sets {
		env, fetch := rows.envelope(), fmt.Sprintf("FETCH %d FROM kept%d", fetchRows, i)
		sql := fmt.Sprintf("MOVE ABSOLUTE 0 IN kept%d; %s", i, fetch)
		for fetched := fetchRows; fetched == fetchRows; sql = fetch {
			fetched = 0
			err := c.db.eachRow(ctx, c.conn, rows, sql, func(values [][]byte) error {
				fetched++
				env.Values = values
				return yield(env)
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}
