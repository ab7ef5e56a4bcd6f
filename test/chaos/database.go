package chaos

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/walpost/walpost/test/chaos/checker"
	"github.com/walpost/walpost/test/rig"
)

// layout is a variant of the outbox table and its publication.
type layout struct {
	name                   string
	partitioned, allTables bool
	// timeColumn adds created_at. Without it, cleanup counts a row's age from its delivery.
	timeColumn bool
}

var layouts = []layout{
	{name: "partitioned", partitioned: true, timeColumn: true},
	{name: "plain"},
	{name: "partitioned-all-tables", partitioned: true, allTables: true},
	{name: "plain-all-tables", allTables: true, timeColumn: true},
}

// SQLSTATE codes.
const (
	duplicateObject  = "42710"
	undefinedObject  = "42704"
	undefinedTable   = "42P01"
	objectInUse      = "55006"
	lockNotAvailable = "55P03"
)

// mappedColumns holds the current names of the columns that the relay maps.
type mappedColumns [4]string

var initialColumns = mappedColumns{"id", "aggregate_type", "aggregate_id", "payload"}

const (
	// outboxView follows renames of the outbox and its columns, so the writers need not.
	outboxView = "writer_view"
	// writerShard spreads the writers' events over the two permanent partitions.
	writerShard = "id % 2"
)

func (e *environment) createSchema() {
	columns := "id bigint, shard int, aggregate_type text NOT NULL, aggregate_id text, payload jsonb NOT NULL, unmapped bigint"
	if e.layout.timeColumn {
		columns += ", created_at timestamptz NOT NULL DEFAULT now()"
	}
	if e.layout.partitioned {
		e.execute(`CREATE TABLE outbox (%s, PRIMARY KEY (id, shard)) PARTITION BY LIST (shard);
			CREATE TABLE outbox_0 PARTITION OF outbox FOR VALUES IN (0);
			CREATE TABLE outbox_1 PARTITION OF outbox FOR VALUES IN (1)`, columns)
	} else {
		e.execute("CREATE TABLE outbox (%s, PRIMARY KEY (id))", columns)
	}
	e.execute(`CREATE VIEW %s AS SELECT id, shard, aggregate_type, aggregate_id, payload FROM outbox;
		CREATE TABLE ledger (id bigint PRIMARY KEY, aggregate_type text, aggregate_id text, payload jsonb);
		CREATE ROLE reader`, outboxView)
	if e.layout.allTables {
		e.createPublication()
	}
}

func (e *environment) createPublication() {
	target := "TABLE " + e.table
	if e.layout.allTables {
		target = "ALL TABLES"
	}
	e.execute("CREATE PUBLICATION walpost FOR %s WITH (publish = 'insert', publish_via_partition_root = true)", target)
}

// buildInsertSQL returns a statement that inserts the events with ids $1 to $2 into
// target and into the ledger. The ledger is therefore exact even if a writer never
// receives the result of its commit.
func (e *environment) buildInsertSQL(target string, columns mappedColumns, shard string) string {
	return fmt.Sprintf(`WITH events AS (
			INSERT INTO ledger SELECT n, '%s-' || (n %% 3 = 0)::int, CASE WHEN n %% 101 <> 0 THEN 'account-' || n %% 97 END, jsonb_build_object('n', n)
			FROM generate_series($1::bigint, $2::bigint) n RETURNING *)
		INSERT INTO %s (%s, %s, %s, %s, shard) SELECT *, %s FROM events`, e.name, target, columns[0], columns[1], columns[2], columns[3], shard)
}

// writeEvents commits events to both topics and both permanent partitions, so that an
// action affects some events regardless of the writers' timing.
func (e *environment) writeEvents() {
	e.insertEvents(e.buildInsertSQL(outboxView, initialColumns, writerShard))
}

// writeShardEvents commits events directly to the table of a shard.
func (e *environment) writeShardEvents(shard int) {
	e.insertEvents(e.buildInsertSQL(formatPartitionName(shard), e.columns, strconv.Itoa(shard)))
}

func (e *environment) insertEvents(insertSQL string) {
	const eventCount = 12
	lastID := e.load.lastID.Add(eventCount)
	e.pg.Exec(insertSQL, lastID-eventCount+1, lastID)
}

func formatPartitionName(shard int) string { return "outbox_" + strconv.Itoa(shard) }

// collectCommittedEvents moves the ledger's rows to the audit.
func (e *environment) collectCommittedEvents() {
	var id int64
	var aggregateType string
	var key, payload []byte
	rows, _ := e.pg.Pool().Query(context.Background(), "DELETE FROM ledger RETURNING id, aggregate_type, aggregate_id, payload::text")
	_, err := pgx.ForEachRow(rows, []any{&id, &aggregateType, &key, &payload}, func() error {
		event := checker.Event{ID: id, Topic: topicPrefix + aggregateType, Digest: checker.DigestOf(key, payload)}
		if key != nil {
			event.Partition = rig.JavaPartition(string(key), partitionCount)
		}
		e.audit.AddEvent(event)
		return nil
	})
	if err != nil {
		e.t.Fatalf("read the ledger: %v", err)
	}
}

func (e *environment) readTableIDs() []int64 {
	return rig.Values[int64](e.pg, "SELECT id FROM "+outboxView)
}

// execute formats and runs SQL as an operator, and fails the run on an error.
func (e *environment) execute(format string, args ...any) {
	sql := fmt.Sprintf(format, args...)
	if err := e.tryExecute(sql); err != nil {
		e.t.Fatalf("%s: %v", sql, err)
	}
}

// tryExecute runs sql, and retries while a lock or the slot is in use. The lock
// timeout is required: a writer's open transaction can wait for its second session,
// which queues behind sql, and Postgres cannot detect that deadlock.
func (e *environment) tryExecute(sql string) error {
	ctx := context.Background()
	conn, err := pgconn.Connect(ctx, e.pg.URLWith(rig.URLOptions{Params: map[string]string{"lock_timeout": "300ms"}}))
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	rig.Eventually(e.t, "the locks of "+sql, func() bool {
		err = conn.Exec(ctx, sql).Close()
		return !hasSQLState(err, lockNotAvailable, objectInUse)
	})
	return err
}

func hasSQLState(err error, codes ...string) bool {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.Contains(codes, pgErr.Code)
}
