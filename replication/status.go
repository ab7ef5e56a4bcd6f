package replication

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/walpost/walpost/internal/bell"
	"github.com/walpost/walpost/internal/retry"
)

// statusPause spaces status updates.
const statusPause = 50 * time.Millisecond

var errLapsed = errors.New("this process was paused for longer than postgres.timeout, so another may hold the slot")

// Status is the stream's way back to the server. It works whether or not anyone
// reads the stream, which is what keeps the slot while Kafka is stalled.
type Status struct {
	timeout time.Duration
	due     bell.Bell
	started time.Time
	// sent is when the last update went out, as a time since started.
	sent atomic.Int64

	// replyDue is set when the server has asked for a reply.
	replyDue atomic.Bool

	mu   sync.Mutex
	conn net.Conn
}

// Positions returns how far every event is delivered, and the LSN to confirm, which may be lower.
type Positions func() (delivered, confirmed LSN)

func newStatus(conn net.Conn, timeout time.Duration) *Status {
	return &Status{conn: conn, timeout: timeout, due: bell.New(), started: time.Now()}
}

// Wake asks for an update soon. It never blocks.
func (s *Status) Wake() { s.due.Ring() }

// Held fails once the server may have given the slot away for our silence. It
// stays failed, because no update is sent after that.
func (s *Status) Held() error {
	if time.Since(s.started)-time.Duration(s.sent.Load()) > s.timeout*9/10 {
		return errLapsed
	}
	return nil
}

// Run reports the positions, on Wake and on a timer, until ctx ends.
func (s *Status) Run(ctx context.Context, positions Positions) error {
	heartbeat := time.NewTicker(min(s.timeout/5, 2*time.Second))
	defer heartbeat.Stop()
	for {
		// An idle server sends nothing unasked, which would look like a dead link.
		ping := false
		select {
		case <-s.due:
		case <-heartbeat.C:
			ping = true
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		delivered, confirmed := positions()
		if err := s.Send(delivered, confirmed, ping); err != nil {
			return err
		}
		// A stopping server asks for replies until the flush position, or without one the
		// write position, is all that it sent. The checkpoint's own WAL is never confirmed.
		if s.replyDue.Swap(false) && delivered > confirmed {
			if err := s.Send(delivered, 0, false); err != nil {
				return err
			}
		}
		if err := retry.Sleep(ctx, statusPause); err != nil {
			return err
		}
	}
}

var postgresEpoch = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

// Send confirms an LSN now; 0 confirms nothing. ping asks for a keepalive in return.
// The frame is our own because pglogrepl's shares a buffer with the reader.
func (s *Status) Send(delivered, confirmed LSN, ping bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	frame := append(make([]byte, 0, 39), 'd', 0, 0, 0, 38, pglogrepl.StandbyStatusUpdateByteID)
	for _, lsn := range [...]LSN{delivered, confirmed, confirmed} { // written, flushed and applied
		frame = binary.BigEndian.AppendUint64(frame, uint64(lsn))
	}
	frame = append(binary.BigEndian.AppendUint64(frame, uint64(time.Since(postgresEpoch).Microseconds())), 0)
	if ping {
		frame[len(frame)-1] = 1
	}
	return s.write(frame)
}

// Goodbye tells the server that the connection is about to close on purpose.
func (s *Status) Goodbye() {
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = s.write([]byte{'X', 0, 0, 0, 4})
}

func (s *Status) write(frame []byte) error {
	// Read before the check, so that a pause in between cannot renew a lapsed hold.
	now := time.Now()
	if err := s.Held(); err != nil {
		return err
	}
	_ = s.conn.SetWriteDeadline(now.Add(s.timeout))
	if _, err := s.conn.Write(frame); err != nil {
		return fmt.Errorf("send the stream's status: %w", err)
	}
	s.sent.Store(int64(now.Sub(s.started)))
	return nil
}
