// Package logging writes log lines without ever blocking the goroutine that logs. A full
// pipe on stderr would otherwise stop the relay, its status updates and its shutdown.
package logging

import (
	"io"
	"log/slog"
	"sync"
	"time"

	"github.com/walpost/walpost/internal/bell"
)

// maxQueuedBytes bounds the lines that wait for the output: about 4,000 of usual length.
const maxQueuedBytes = 1 << 20

// Queue is an io.Writer that passes whole lines to its output from a goroutine of its own,
// and drops them while maxQueuedBytes are waiting.
type Queue struct {
	output io.Writer
	// direct logs to output without the queue.
	direct  *slog.Logger
	ready   bell.Bell
	stopped chan struct{}

	mu           sync.Mutex
	queued       []byte
	droppedLines int64
	isClosed     bool
}

// NewQueue starts the goroutine that writes to output. newHandler gives the format of the
// line that reports dropped lines.
func NewQueue(output io.Writer, newHandler func(io.Writer) slog.Handler) *Queue {
	q := &Queue{output: output, direct: slog.New(newHandler(output)), ready: bell.New(), stopped: make(chan struct{})}
	go q.run()
	return q
}

// Write queues or drops one line. It never blocks and never fails.
func (q *Queue) Write(line []byte) (int, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.queued) >= maxQueuedBytes {
		q.droppedLines++
	} else {
		q.queued = append(q.queued, line...)
		q.ready.Ring()
	}
	return len(line), nil
}

// DroppedLines returns the number of lines dropped so far.
func (q *Queue) DroppedLines() int64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.droppedLines
}

// Close waits up to timeout for the queued lines to be written.
func (q *Queue) Close(timeout time.Duration) {
	q.mu.Lock()
	q.isClosed = true
	q.mu.Unlock()
	q.ready.Ring()
	select {
	case <-q.stopped:
	case <-time.After(timeout):
	}
}

func (q *Queue) run() {
	defer close(q.stopped)
	var reportedLines int64
	for range q.ready {
		q.mu.Lock()
		lines, droppedLines, isClosed := q.queued, q.droppedLines, q.isClosed
		q.queued = nil
		q.mu.Unlock()
		if len(lines) > 0 {
			_, _ = q.output.Write(lines) // there is nowhere to report a failure
		}
		if droppedLines > reportedLines {
			q.direct.Error("dropped log lines, because stderr was not read fast enough", "lines", droppedLines-reportedLines)
			reportedLines = droppedLines
		}
		if isClosed {
			return
		}
	}
}
