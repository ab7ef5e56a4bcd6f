package replication

import (
	"bufio"
	"net"
	"sync/atomic"
	"time"
)

// The walsender calls send for every message, three for a one-event transaction.
// Against an eager reader each is a packet and a wake-up; against a closed TCP
// window they merge, which halves the cost of the process that limits a drain. So
// while far behind, the reader keeps the window small and lets it fill.
const (
	// A read that asks for more than readBuffer bypasses it.
	readBuffer = 128 << 10
	// After a longer read, more is surely on its way.
	shortRead = 16 << 10

	// farBehind lies above the delay that synchronous_commit=off adds by itself.
	farBehind = 750 * time.Millisecond
	caughtUp  = 50 * time.Millisecond
	// Above bulky bytes a message, the walsender's packets are full as it is, and a small window only slows it.
	bulky = 4 << 10
	// A few late messages are no backlog.
	lateMessages = 200

	// queued is what a pause lets gather behind the window. It must fit the server's
	// send buffer, or the walsender would wait too.
	queued = 512 << 10
	// A pause outlasts usualPause only to fill a long link's window at slowestFill, in
	// bytes a microsecond. One that leaves the window open merges nothing.
	usualPause  = 40 * time.Millisecond
	slowestFill = 14
)

// gulpConn sits beneath TLS; above it, every small TLS record would look like a
// short read. Only the reading goroutine uses it, but for gulping.
type gulpConn struct {
	net.Conn
	silence  time.Duration
	buffered *bufio.Reader
	gulping  atomic.Bool
	window   window
	pause    time.Duration
	// dry is set when the server has nothing queued behind the window.
	dry bool
	// behind is how late the last message was.
	behind time.Duration
	// late counts a run of late messages, which began at lateSince on the server's clock.
	late, lateBytes int
	lateSince       time.Time
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// stream switches from plain reads to buffered ones with a deadline.
func (c *gulpConn) stream(silence time.Duration) {
	c.silence, c.buffered = silence, bufio.NewReaderSize(readerFunc(c.gulp), readBuffer)
	c.window = window{conn: c.Conn}
}

func (c *gulpConn) Read(p []byte) (int, error) {
	if c.buffered == nil {
		return c.Conn.Read(p)
	}
	n, err := c.buffered.Read(p)
	c.lateBytes += n
	return n, err
}

func (c *gulpConn) gulp(p []byte) (int, error) {
	paused := c.dry
	if paused {
		time.Sleep(c.pause)
	}
	_ = c.SetReadDeadline(time.Now().Add(c.silence))
	n, err := c.Conn.Read(p)
	if paused {
		c.window.forget() // what filled the open window says nothing of what waits behind it
	}
	c.dry = !paused && n < shortRead && c.gulping.Load() && c.window.trickling()
	return n, err
}

// pace takes the server's times of sending a message and of committing its transaction.
func (c *gulpConn) pace(sent, committed time.Time) {
	c.behind = sent.Sub(committed)
	gulping, worthwhile := c.gulping.Load(), false
	if c.behind >= farBehind || gulping && c.behind >= caughtUp {
		if c.late++; c.late < lateMessages {
			return
		}
		worthwhile = c.lateBytes < lateMessages*bulky
	}
	switch {
	case worthwhile && !gulping:
		c.gulping.Store(c.window.narrow())
	case !worthwhile:
		c.relax()
	}
	if worthwhile {
		pausesWorth := float64(2*c.window.size+queued) / float64(c.lateBytes+1)
		longest := max(usualPause, time.Duration(2*c.window.size/slowestFill)*time.Microsecond)
		c.pause = time.Duration(min(pausesWorth*float64(sent.Sub(c.lateSince)), float64(longest)))
	}
	c.late, c.lateBytes, c.lateSince = 0, 0, sent
}

// keptAlive notes a keepalive, which a walsender sends when it runs out of WAL. One that
// waits for a standby or a delayed flush is late for good, and has no backlog all the same.
func (c *gulpConn) keptAlive() {
	if c.behind < farBehind {
		c.relax()
	}
}

func (c *gulpConn) relax() {
	if c.gulping.Load() {
		c.window.widen()
		c.gulping.Store(false)
		c.dry = false
	}
}
