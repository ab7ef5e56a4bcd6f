package replication

import (
	"net"
	"testing"
	"time"
)

// paced is a reader on a real socket, with a server's clock that the test moves.
type paced struct {
	*gulpConn
	now time.Time
}

func newPaced(t *testing.T, network, address string) *paced {
	t.Helper()
	listener, err := net.Listen(network, address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	conn, err := net.Dial(network, listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	p := &paced{gulpConn: &gulpConn{Conn: conn}, now: time.Unix(1e9, 0)}
	p.stream(time.Second)
	return p
}

// burst is count messages of a size, gap apart, each sent so long behind its commit.
type burst struct {
	count, size int
	behind, gap time.Duration
	keepalive   bool
}

func (p *paced) receive(b burst) {
	for range b.count {
		p.now, p.lateBytes = p.now.Add(b.gap), p.lateBytes+b.size
		p.pace(p.now, p.now.Add(-b.behind))
	}
	if b.keepalive {
		p.keptAlive()
	}
}

var backlog = burst{count: 2 * lateMessages, size: 300, behind: time.Minute, gap: 10 * time.Microsecond}

func TestTheReaderGulpsOnlyABacklogOfSmallMessages(t *testing.T) {
	const flushDelay = 600 * time.Millisecond
	for name, c := range map[string]struct {
		bursts []burst
		gulps  bool
	}{
		"a backlog":                  {[]burst{backlog}, true},
		"a few late messages":        {[]burst{{count: lateMessages - 1, size: 300, behind: time.Minute}}, false},
		"a delayed flush":            {[]burst{{count: 1000, size: 300, behind: flushDelay}}, false},
		"bulky messages":             {[]burst{backlog, {count: lateMessages, size: 2 * bulky, behind: time.Minute}}, false},
		"the tail of a backlog":      {[]burst{backlog, {count: 1000, size: 300, behind: flushDelay}}, true},
		"one fresh message":          {[]burst{backlog, {count: 1, size: 300}}, false},
		"a keepalive in a backlog":   {[]burst{backlog, {keepalive: true}}, true},
		"a keepalive after its tail": {[]burst{backlog, {count: 1, size: 300, behind: flushDelay, keepalive: true}}, false},
		"a second backlog":           {[]burst{backlog, {count: 1, size: 300}, backlog}, true},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPaced(t, "tcp", "127.0.0.1:0")
			for _, b := range c.bursts {
				p.receive(b)
			}
			if got := p.gulping.Load(); got != c.gulps {
				t.Fatalf("gulping is %t", got)
			}
		})
	}
}

func TestAPauseGathersNoMoreThanTheServerCanQueue(t *testing.T) {
	for _, gap := range []time.Duration{time.Microsecond, 10 * time.Microsecond, time.Millisecond} {
		p, b := newPaced(t, "tcp", "127.0.0.1:0"), backlog
		b.gap = gap
		p.receive(b)
		gathered := int(p.pause/gap) * b.size
		if gathered == 0 || gathered > 2*p.window.size+queued || p.pause > usualPause {
			t.Errorf("at a message every %v, a pause of %v gathers %d bytes", gap, p.pause, gathered)
		}
	}
}

func TestAPauseFillsTheWindowOfALongLink(t *testing.T) {
	for _, roundTrip := range []time.Duration{4 * time.Millisecond, 8 * time.Millisecond, longestLink} {
		p, b := newPaced(t, "tcp", "127.0.0.1:0"), backlog
		b.gap = 15 * time.Microsecond // a walsender that sends a packet for each message
		p.receive(b)
		p.window.size = narrowFor(roundTrip)
		p.receive(b)
		if gathered := int(p.pause/b.gap) * b.size; p.window.size == 0 || gathered < 2*p.window.size {
			t.Errorf("at %v, a pause gathers %d bytes before a window of twice %d", roundTrip, gathered, p.window.size)
		}
	}
	if size := narrowFor(2 * longestLink); size != 0 {
		t.Errorf("a window of %d bytes would throttle a longer link", size)
	}
}

func TestAUnixSocketIsReadEagerly(t *testing.T) {
	p := newPaced(t, "unix", t.TempDir()+"/s")
	if p.receive(backlog); p.gulping.Load() {
		t.Fatal("the reader would pause with no window to fill")
	}
}
