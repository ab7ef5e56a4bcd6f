package main

import (
	"bufio"
	"context"
	"io"
	"net"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

// readJob is a bare reader of a slot. It shares no code with walpost's, which it judges.
type readJob struct {
	URL, Slot string
	Events    int
	// Window, if not 0, is the small receive buffer against which the walsender's messages
	// merge into few packets. The reader then rests for Pause after each short read.
	Window int
	Pause  time.Duration
}

// bufferedConn lies beneath TLS, where every record would look like a short read.
type bufferedConn struct {
	net.Conn
	reader io.Reader
}

func (c *bufferedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

type gulper struct {
	socket io.Reader
	pause  time.Duration
	short  bool
}

func (g *gulper) Read(p []byte) (int, error) {
	if g.short {
		time.Sleep(g.pause)
	}
	n, err := g.socket.Read(p)
	g.short = n < 16<<10
	return n, err
}

// open starts the stream. Only closing the returned connection interrupts nextInsert.
func (j readJob) open() (*pgconn.HijackedConn, error) {
	ctx := context.Background()
	config, err := pgconn.ParseConfig(j.URL)
	if err != nil {
		return nil, err
	}
	config.RuntimeParams["replication"] = "database"
	// So that no status is ever due. With 0, the walsender takes its slow path for every message.
	config.RuntimeParams["wal_sender_timeout"] = "1h"
	var reads gulper
	config.DialFunc = func(_ context.Context, network, addr string) (net.Conn, error) {
		socket, err := net.Dial(network, addr)
		if err == nil && j.Window > 0 {
			err = socket.(*net.TCPConn).SetReadBuffer(j.Window)
		}
		reads.socket = socket
		return &bufferedConn{Conn: socket, reader: bufio.NewReaderSize(&reads, 1<<20)}, err
	}
	conn, err := pgconn.ConnectConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	if err := pglogrepl.StartReplication(ctx, conn, j.Slot, 0, pglogrepl.StartReplicationOptions{
		PluginArgs: []string{"proto_version '1'", "publication_names '" + publication + "'"},
	}); err != nil {
		return nil, err
	}
	reads.pause = j.Pause
	return conn.Hijack()
}

// nextInsert returns a pgoutput message that is valid until the next call.
func nextInsert(conn *pgconn.HijackedConn) ([]byte, error) {
	const header = 25 // of XLogData
	for {
		received, err := conn.Frontend.Receive()
		if err != nil {
			return nil, err
		}
		switch m := received.(type) {
		case *pgproto3.ErrorResponse:
			return nil, pgconn.ErrorResponseToPgError(m)
		case *pgproto3.CopyData:
			if len(m.Data) > header && m.Data[0] == pglogrepl.XLogDataByteID && m.Data[header] == byte(pglogrepl.MessageTypeInsert) {
				return m.Data[header:], nil
			}
		}
	}
}

func (j readJob) discard() error {
	conn, err := j.open()
	for read := 0; err == nil && read < j.Events; read++ {
		_, err = nextInsert(conn)
	}
	return err
}
