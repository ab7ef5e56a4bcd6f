package replication

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

// Stream is a slot being read. One goroutine calls Next and Pace while another
// runs Status.Run; closing the Conn stops both.
type Stream struct {
	Status *Status

	conn        *Conn
	publication string
	sentAt      time.Time
}

// StreamOptions says what to read.
type StreamOptions struct {
	Slot, Publication string
	// Messages asks for pg_logical_emit_message's messages too.
	Messages bool
	// Silence is how long Next waits for any byte before it fails with ErrSilent.
	Silence time.Duration
}

// Stream takes the slot, or returns ErrSlotBusy.
func (c *Conn) Stream(ctx context.Context, opts StreamOptions) (*Stream, error) {
	ctx, cancel := context.WithTimeout(ctx, c.db.conf.Timeout)
	defer cancel()
	c.db.hasSlot.Store(true)
	args := []string{"proto_version '1'", "publication_names " + Literal(Quote(opts.Publication))}
	if opts.Messages {
		args = append(args, "messages 'true'")
	}
	// LSN 0 resumes from the slot. Any LSN of our own could skip events after a failover.
	err := pglogrepl.StartReplication(ctx, c.pg, Quote(opts.Slot), 0,
		pglogrepl.StartReplicationOptions{Mode: pglogrepl.LogicalReplication, PluginArgs: args})
	if HasCode(err, codeObjectInUse) {
		return nil, ErrSlotBusy
	}
	if err != nil {
		return nil, fmt.Errorf("start reading slot %q: %w", opts.Slot, err)
	}
	c.streaming = true
	c.socket.stream(opts.Silence)
	return &Stream{conn: c, publication: opts.Publication, Status: newStatus(c.pg.Conn(), c.db.conf.Timeout)}, nil
}

// Message is a pgoutput message or, if Data is nil, a keepalive.
type Message struct {
	// Data is valid until the next call of Next.
	Data []byte
	// Reached is how far a keepalive says that the server has decoded.
	Reached LSN
}

// Next blocks for the next message.
func (s *Stream) Next() (Message, error) {
	for {
		// Any other context costs allocations, and on expiry breaks the status writes too.
		received, err := s.conn.pg.ReceiveMessage(context.Background())
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return Message{}, fmt.Errorf("%w for %s", ErrSilent, s.conn.socket.silence)
		}
		if err != nil {
			return Message{}, fmt.Errorf("read the stream: %w", err)
		}
		switch m := received.(type) {
		case *pgproto3.CopyData:
			frame := m.Data
			m.Data = nil // pgx reuses m, which would keep a large frame in memory while the next one is read
			return s.unwrap(frame)
		case *pgproto3.NoticeResponse:
			// Postgres 18 only warns, and then drops rows while its keepalives advance.
			// The routine's name is the same in every language of the server.
			if m.Code == codeNotInPrerequisite && (m.Routine == "LoadPublications" || strings.Contains(m.Message, "skipped loading publication")) {
				return Message{}, ErrNoPublication
			}
		case *pgproto3.ErrorResponse:
			if m.Code == codeUndefinedObject && strings.Contains(m.Message, s.publication) {
				return Message{}, ErrNoPublication
			}
			return Message{}, explainOversizedRow(fmt.Errorf("read the stream: %w", pgconn.ErrorResponseToPgError(m)), m)
		case *pgproto3.CommandComplete, *pgproto3.CopyDone:
			return Message{}, errors.New("the server ended the stream")
		}
	}
}

func (s *Stream) unwrap(frame []byte) (Message, error) {
	switch {
	case len(frame) > 0 && frame[0] == pglogrepl.XLogDataByteID:
		data, err := pglogrepl.ParseXLogData(frame[1:])
		s.sentAt = data.ServerTime
		return Message{Data: data.WALData}, err
	case len(frame) > 0 && frame[0] == pglogrepl.PrimaryKeepaliveMessageByteID:
		keepalive, err := pglogrepl.ParsePrimaryKeepaliveMessage(frame[1:])
		if keepalive.ReplyRequested {
			s.Status.replyDue.Store(true)
			s.Status.Wake()
		}
		s.conn.socket.keptAlive()
		return Message{Reached: keepalive.ServerWALEnd}, err
	}
	return Message{}, errors.New("read the stream: unknown frame")
}

// Pace tells the stream when the transaction of the latest message committed. From
// that it knows how far behind it is, on the server's clock alone.
func (s *Stream) Pace(committed time.Time) { s.conn.socket.pace(s.sentAt, committed) }

// Behind reports whether the latest events were part of a backlog. Any goroutine may call it.
func (s *Stream) Behind() bool { return s.conn.socket.gulping.Load() }
