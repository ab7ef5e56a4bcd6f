package replication

import (
	"bytes"
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/walpost/walpost/decoder"
)

// Queue is a polled outbox. Rows picks its unsent rows; the strings are SQL.
type Queue struct {
	Rows
	// Mark is the column that says whether a row was sent, and Sent its value afterwards.
	Mark, Sent string
	// ID and Key are text; Time is a timestamptz, or NULL.
	ID, Key, Time string
	// Lead is the first term of OrderBy, if an index can give it.
	Lead string
}

// Taken is an unsent row. It owns its bytes.
type Taken struct {
	decoder.Envelope
	// place is the row's table, ctid, xmin and id. Once its lock is gone, a rewrite of
	// the table can give the first three to another row of the same transaction.
	place [][]byte
}

// Take begins a transaction and locks the first unsent rows of the buckets held: up to
// limit of them, and no more once they pass maxBytes. Mark ends the transaction.
func (p *Poller) Take(ctx context.Context, q Queue, limit, maxBytes int) (taken []Taken, full bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, slowQuery)
	defer cancel()
	rows := q.Rows
	if len(p.held) < Buckets {
		mask := 0
		for _, b := range p.held {
			mask |= 1 << b
		}
		rows.Where += fmt.Sprintf(" AND (%d >> (hashtext(%s) & %d)) & 1 = 1", mask, q.Key, Buckets-1)
	}
	// The aliases keep ORDER BY from taking these for the table's own columns.
	sql := "BEGIN ISOLATION LEVEL READ COMMITTED; " + rows.selectSQL(
		"tableoid AS walpost_table", "ctid AS walpost_ctid", "xmin AS walpost_xmin", q.ID+" AS walpost_id",
		"(extract(epoch FROM now()) * 1e6)::int8 AS walpost_now") +
		" LIMIT " + strconv.Itoa(limit) + " FOR UPDATE SKIP LOCKED"
	env, width := *rows.envelope(), len(q.Table.Columns)
	keep := func(values [][]byte) error {
		if full = full || maxBytes <= 0; full {
			return nil
		}
		owned := cloneValues(values[:len(values)-1])
		for _, value := range owned {
			maxBytes -= len(value)
		}
		// Dead letters of rows are ordered by this time, so all pollers take it from the server.
		micros, _ := strconv.ParseInt(string(values[len(values)-1]), 10, 64)
		env.CommitTime, env.Values = time.UnixMicro(micros+int64(len(taken))), owned[:width:width]
		taken = append(taken, Taken{env, owned[width:]})
		return nil
	}
	err = p.db.yield(ctx, p.PID(), func(ctx context.Context) error { return p.db.eachRow(ctx, p.conn.PgConn(), rows, sql, keep) })
	return taken, full, err
}

func cloneValues(values [][]byte) [][]byte {
	all, owned := bytes.Join(values, nil), make([][]byte, len(values))
	for i, value := range values {
		if value != nil {
			owned[i], all = all[:len(value):len(value)], all[len(value):]
		}
	}
	return owned
}

// Mark marks the rows as sent, commits, and reports whether any mark took. A row that
// someone has changed since its lock ended is left unmarked, and so is sent again. With
// no rows it only keeps the connection alive.
func (p *Poller) Mark(ctx context.Context, q Queue, rows []*Taken) (took bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, slowQuery)
	defer cancel()
	conn := p.conn.PgConn()
	if len(rows) > 0 {
		// Unprepared, since a plan made for an empty table must not outlive it.
		sql := fmt.Sprintf(`WITH marked AS (UPDATE %s t SET %s = %s
			FROM unnest($1::oid[], $2::tid[], $3::xid[], $4::text[]) sent(walpost_table, walpost_ctid, walpost_xmin, walpost_id)
			WHERE t.ctid = ANY ($2) AND t.ctid = walpost_ctid AND t.tableoid = walpost_table AND t.xmin = walpost_xmin
			  AND %s IS NOT DISTINCT FROM walpost_id RETURNING %s AS unsent)
			SELECT FROM marked WHERE NOT unsent LIMIT 1`, q.Table.SQL(), q.Mark, q.Sent, q.ID, q.Where)
		tag, err := conn.ExecParams(ctx, sql, placeArrays(rows), nil, nil, nil).Close()
		if err != nil {
			return false, fmt.Errorf("mark the sent rows of %s: %w", q.Table, err)
		}
		took = tag.RowsAffected() > 0
	}
	if conn.TxStatus() != 'I' {
		return took, conn.Exec(ctx, "COMMIT").Close()
	}
	return took, p.Ping(ctx)
}

var arrayEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// placeArrays returns an array literal for each part of the rows' places.
func placeArrays(rows []*Taken) (arrays [][]byte) {
	for part := range rows[0].place {
		array := []byte{'{'}
		for _, row := range rows {
			if value := row.place[part]; value == nil {
				array = append(array, "NULL,"...)
			} else {
				array = append(append(append(array, '"'), arrayEscaper.Replace(string(value))...), `",`...)
			}
		}
		array[len(array)-1] = '}'
		arrays = append(arrays, array)
	}
	return arrays
}

// Head is the first unsent row of a queue.
type Head struct {
	ID string
	// Time is nil if the row has none.
	Time *time.Time
}

// Head returns nil for an empty queue.
func (db *DB) Head(ctx context.Context, q Queue) (*Head, error) {
	var head Head
	order := q.OrderBy
	if q.Lead != "" {
		order = q.Lead
	}
	sql := "SELECT coalesce(" + q.ID + ", '') AS walpost_id, " + q.Time + " AS walpost_time" + q.from() + " ORDER BY " + order + " LIMIT 1"
	err := db.scanYielding(ctx, sql, &head.ID, &head.Time)
	return Optional(&head, err)
}

// MarkColumn is what the catalog says of a queue's mark.
type MarkColumn struct {
	Indexed, Updatable bool
}

// MarkColumn looks the named column up. unsent is what follows its name in the queue's condition.
func (db *DB) MarkColumn(ctx context.Context, t *Table, name, unsent string) (m MarkColumn, err error) {
	err = db.QueryRow(ctx, `
		SELECT EXISTS (SELECT FROM pg_index WHERE indrelid = attrelid AND indisvalid AND pg_get_expr(indpred, indrelid) = format('(%I %s)', attname, $3::text)),
		       has_column_privilege(attrelid, attnum, 'UPDATE') AND has_table_privilege(attrelid, 'SELECT')
		FROM pg_attribute WHERE attrelid = $1 AND attname = $2`, t.OID, name, unsent).Scan(&m.Indexed, &m.Updatable)
	return m, err
}
