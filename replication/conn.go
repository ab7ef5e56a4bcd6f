package replication

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/walpost/walpost/internal/fault"
)

// Conn is a replication connection. It serves one snapshot or one stream, from one
// goroutine; pglogrepl leaves it unusable after a failed start.
type Conn struct {
	// System identifies the cluster and its WAL history.
	System pglogrepl.IdentifySystemResult

	db     *DB
	pg     *pgconn.PgConn
	socket *gulpConn
	// streaming is set once only the socket may be touched from other goroutines.
	streaming bool
	// stopVouching is nil unless there is a snapshot.
	stopVouching context.CancelFunc
}

// Connect opens a replication connection to the primary.
func (db *DB) Connect(ctx context.Context) (*Conn, error) {
	conf, err := db.connConfig()
	if err != nil {
		return nil, err
	}
	conf.RuntimeParams["replication"] = "database"
	conf.RuntimeParams["lock_timeout"] = "0"
	conf.RuntimeParams["wal_sender_timeout"] = strconv.FormatInt(db.conf.Timeout.Milliseconds(), 10)
	dial := conf.DialFunc
	conf.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		socket, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return &gulpConn{Conn: socket}, nil
	}
	pg, err := pgconn.ConnectConfig(ctx, conf)
	if err != nil {
		return nil, err
	}
	c := &Conn{db: db, pg: pg}
	socket := pg.Conn()
	if secure, ok := socket.(*tls.Conn); ok {
		socket = secure.NetConn()
	}
	c.socket = socket.(*gulpConn)
	if err := c.identify(ctx); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Conn) identify(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, c.db.conf.Timeout)
	defer cancel()
	if err := adjust(ctx, c.pg); err != nil {
		return err
	}
	c.System, err = pglogrepl.IdentifySystem(ctx, c.pg)
	if HasCode(err, codeSyntaxError) {
		return fault.New(fault.Setup, "this connection does not take replication commands: %w", err).Fix(directConnection)
	}
	return err
}

// PID returns the server process of this connection.
func (c *Conn) PID() uint32 { return backendPID(c.pg) }

// Close ends the connection, and with it any temporary slot.
func (c *Conn) Close() {
	if c.stopVouching != nil {
		defer c.stopVouching()
	}
	if c.streaming {
		_ = c.socket.Close()
		return
	}
	hangUp(c.pg)
}

func hangUp(conn *pgconn.PgConn) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	_ = conn.Close(ctx)
	// After a cancelled command pgconn sends the cancel request in the background.
	// Exiting before that would leave it running; a slot creation would go on holding WAL.
	select {
	case <-conn.CleanupDone():
	case <-ctx.Done():
	}
}

func (c *Conn) exec(ctx context.Context, sql string) error { return c.pg.Exec(ctx, sql).Close() }

// EnableFailover makes an idle slot one that standbys copy, on servers that have those.
func (c *Conn) EnableFailover(ctx context.Context, slot *Slot) error {
	if slot.Failover || majorVersion(c.pg) < 17 {
		return nil
	}
	// The command waits for as long as another connection holds the slot.
	ctx, cancel := context.WithTimeout(ctx, c.db.conf.Timeout)
	defer cancel()
	if err := c.exec(ctx, "ALTER_REPLICATION_SLOT "+Quote(slot.Name)+" (FAILOVER true)"); err != nil {
		return fmt.Errorf("make %q a failover slot: %w", slot.Name, err)
	}
	return nil
}

// History maps each timeline that this server has been on to how far its WAL is the server's.
type History map[int32]LSN

// History reads it.
func (c *Conn) History(ctx context.Context) (History, error) {
	history := History{c.System.Timeline: c.System.XLogPos}
	if c.System.Timeline == 1 {
		return history, nil
	}
	ctx, cancel := context.WithTimeout(ctx, c.db.conf.Timeout)
	defer cancel()
	file, err := pglogrepl.TimelineHistory(ctx, c.pg, c.System.Timeline)
	if HasCode(err, codeUndefinedFile) {
		return history, nil // some backup tools leave it out
	} else if err != nil {
		return nil, fmt.Errorf("read the timeline history: %w", err)
	}
	// Each line is a parent timeline, the LSN where it was left, and a reason.
	for line := range strings.Lines(string(file.Content)) {
		var parent int32
		var left string
		if _, err := fmt.Sscan(line, &parent, &left); err == nil {
			history[parent], _ = pglogrepl.ParseLSN(left)
		}
	}
	return history, nil
}

// Literal returns s as an SQL string constant; connections pin standard_conforming_strings.
func Literal(s string) string { return "'" + strings.ReplaceAll(s, "'", "''") + "'" }
