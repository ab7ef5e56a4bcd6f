package replication

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pglogrepl"

	"github.com/walpost/walpost/internal/retry"
)

// Snapshot is a temporary slot and a view of the database as of the slot's start:
// every transaction is either visible here or will come from the slot.
type Snapshot struct {
	// Start is the slot's confirmed position.
	Start LSN

	conn *Conn
	slot string
}

// CreateTemporarySlot creates a slot that ends with the connection. It waits for
// every open write transaction, and returns ErrSlotBusy if the name is taken.
func (c *Conn) CreateTemporarySlot(ctx context.Context, name string) error {
	_, err := c.createTemporarySlot(ctx, name, "NOEXPORT_SNAPSHOT")
	return err
}

func (c *Conn) createTemporarySlot(ctx context.Context, name, snapshotAction string) (start LSN, err error) {
	created, err := pglogrepl.CreateReplicationSlot(ctx, c.pg, Quote(name), "pgoutput", pglogrepl.CreateReplicationSlotOptions{
		Temporary: true, Mode: pglogrepl.LogicalReplication, SnapshotAction: snapshotAction,
	})
	if HasCode(err, codeDuplicateObject) {
		return 0, ErrSlotBusy
	}
	if err != nil {
		return 0, &operationError{opCreateSlot, fmt.Errorf("create a replication slot: %w", err)}
	}
	return pglogrepl.ParseLSN(created.ConsistentPoint)
}

// Snapshot starts one for the slot of that name, as CreateTemporarySlot does.
func (c *Conn) Snapshot(ctx context.Context, slot string) (*Snapshot, error) {
	c.db.hasSlot.Store(true)
	if err := c.vouch(ctx, SetupSlot(slot)); err != nil {
		return nil, err
	}
	// Lets the server notice a killed client while it waits. Not every platform has it.
	_ = c.exec(ctx, "SET client_connection_check_interval = '1s'")
	if err := c.exec(ctx, "BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ"); err != nil {
		return nil, err
	}
	start, err := c.createTemporarySlot(ctx, SetupSlot(slot), "USE_SNAPSHOT")
	if err != nil {
		return nil, err
	}
	return &Snapshot{Start: start, conn: c, slot: slot}, nil
}

// vouch keeps this process a member of the group until the connection is closed.
// wal_sender_timeout covers only a stream, so nothing else would tell a frozen or
// vanished holder of the setup slot from one that waits for Kafka.
func (c *Conn) vouch(ctx context.Context, group string) error {
	member, err := c.db.Join(ctx, group)
	if err != nil {
		return err
	}
	ctx, c.stopVouching = context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		defer member.Close()
		for retry.Sleep(ctx, c.db.conf.Timeout/5) == nil {
			if member.Ping(ctx) != nil && ctx.Err() == nil {
				_ = c.socket.Close() // its link may be just as dead
				return
			}
		}
	}()
	return nil
}

// EndAbandonedSetup ends the connection that holds the setup slot of that name if no
// process vouches for it, and reports whether it did.
func (db *DB) EndAbandonedSetup(ctx context.Context, name string) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, db.conf.Timeout)
	defer cancel()
	setup, err := db.Slot(ctx, name)
	if err != nil || setup == nil {
		return false, err
	}
	if members, err := db.Members(ctx, name); err != nil || len(members) > 0 {
		return false, err
	}
	tag, err := db.Exec(ctx, `SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots
		WHERE slot_name = $1 AND active_pid = $2 AND database = current_database()`, name, setup.ActivePID)
	if err != nil {
		return false, fmt.Errorf("end pid %d, whose relay fell silent during its first start: %w", setup.ActivePID, err)
	}
	return tag.RowsAffected() > 0, nil
}

// ErrStaleSnapshot means that a table was rewritten or replaced after the snapshot was
// taken. Such a table looks empty to the snapshot, so only a new one can read it.
var ErrStaleSnapshot = errors.New("the outbox was rewritten or replaced after the snapshot was taken")

// staleSQL selects a row if the table's name or storage is not what the snapshot shows.
// Queries of pg_class use the snapshot, while the functions use the current catalog.
func staleSQL(table *Table) string {
	return fmt.Sprintf(`SELECT FROM (SELECT %d::oid UNION SELECT relid::oid FROM pg_partition_tree(%[1]d)) tree(oid) LEFT JOIN pg_class c USING (oid)
		WHERE c.relfilenode <> pg_relation_filenode(tree.oid) OR tree.oid = %[1]d AND c.oid IS DISTINCT FROM %s::regclass::oid`, table.OID, Literal(table.SQL()))
}

// Copy sets the snapshot's rows aside, counts them, and releases the snapshot. However
// long they then take to send, the outbox is not locked and vacuum is not held back.
func (s *Snapshot) Copy(ctx context.Context, sets []Rows) (kept *Copy, count int64, err error) {
	kept = &Copy{db: s.conn.db, conn: s.conn.pg, sets: sets}
	// One message, so that a process frozen halfway leaves no lock.
	sql, counts := HashJoinSQL+"; ", ""
	for i, rows := range sets {
		// DECLARE takes the locks, so no rewrite can follow the check.
		sql += declareSQL(i, rows) + "; " + staleSQL(rows.Table) + "; "
		counts += fmt.Sprintf("; MOVE FORWARD ALL IN kept%d", i)
	}
	err = kept.db.yield(ctx, s.conn.PID(), func(ctx context.Context) error {
		results, err := kept.conn.Exec(ctx, sql+"COMMIT"+counts).ReadAll()
		for _, result := range results {
			if len(result.Rows) > 0 {
				return ErrStaleSnapshot
			}
			count += result.CommandTag.RowsAffected()
		}
		// The names in sets were read before the snapshot's wait, during which DDL may have changed them.
		if HasCode(err, CodeUndefinedTable) || HasCode(err, codeUndefinedColumn) {
			return fmt.Errorf("%w: %s", ErrStaleSnapshot, err.Error())
		}
		return err
	})
	if err != nil && len(sets) == 1 {
		err = kept.db.readFault(sets[0], err)
	}
	return kept, count, err
}

// Release gives up the view and its locks, and keeps the temporary slot.
func (s *Snapshot) Release(ctx context.Context) error { return s.conn.exec(ctx, "COMMIT") }

// Keep makes the permanent slot, which starts where the snapshot ends.
func (s *Snapshot) Keep(ctx context.Context) error {
	// Without the false, the copy would be temporary too.
	if _, err := s.conn.db.Exec(ctx, "SELECT pg_copy_logical_replication_slot($1, $2, false)", SetupSlot(s.slot), s.slot); err != nil {
		return &operationError{opCreateSlot, fmt.Errorf("create slot %q: %w", s.slot, err)}
	}
	return s.conn.EnableFailover(ctx, &Slot{Name: s.slot})
}

// Drop removes the temporary slot now; closing the connection does so a moment later.
func (s *Snapshot) Drop(ctx context.Context) error {
	return pglogrepl.DropReplicationSlot(ctx, s.conn.pg, Quote(SetupSlot(s.slot)), pglogrepl.DropReplicationSlotOptions{})
}
