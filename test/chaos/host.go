package chaos

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/walpost/walpost/test/rig"
)

// Two relays run at all times. Each connects as a role of its host's name, which
// is how Postgres can tell us who holds the slot.
var hostNames = []string{"east", "west"}

// relayTimeout is the relays' patience with either server. It is short so that
// hundreds of faults can outlast it.
const relayTimeout = 2 * time.Second

var relayConfig = fmt.Sprintf("postgres: {timeout: %[1]s}\nkafka: {timeout: %[1]s}\nshutdown_timeout: %[1]s\nlog: {format: json}\n", relayTimeout)

const (
	// gapSourceJSON marks a gap in a relay's log and in /readyz?json.
	gapSourceJSON         = `"source":"gap"`
	undeliveredRowsMetric = "walpost_undelivered_rows"
	scrapeInterval        = time.Second
)

// lossMetricPattern matches a positive series of walpost_gap or undeliveredRowsMetric.
var lossMetricPattern = regexp.MustCompile(`(?m)^(walpost_gap|` + undeliveredRowsMetric + `)(\{.*\})? [1-9].*$`)

// host is a place where a relay runs. It has its own links, so that one relay can be
// cut off from Postgres and still produce while the other takes the slot.
type host struct {
	name       string
	toPostgres *rig.Proxy
	toKafka    *rig.Link

	w *world
	// relay belongs to whoever holds the lane of the relays.
	relay *relay
}

// relay is one process on a host.
type relay struct {
	*rig.Relay
	scope *scope
	// doomed is set before we end the process. Any other exit is its own doing.
	doomed  atomic.Bool
	watched chan struct{}
}

func newHost(w *world, name string) *host {
	w.pg.Exec("CREATE ROLE " + name + " LOGIN SUPERUSER")
	h := &host{name: name, toPostgres: rig.StartProxy(w.t, w.pg.Addr()), toKafka: w.kafka.Link(w.t), w: w}
	w.t.Cleanup(func() {
		if h.relay != nil {
			h.relay.doomed.Store(true)
			h.relay.Signal(syscall.SIGKILL)
			h.bury()
		}
	})
	return h
}

// start returns once the relay handles signals, whether or not it can reach a server.
func (h *host) start() {
	r := &relay{scope: &scope{T: h.w.t}, watched: make(chan struct{})}
	r.Relay = rig.StartRelay(r.scope, rig.Command{Binary: h.w.binary, Config: h.w.config, Args: []string{
		"--postgres", h.w.pg.URLWith(rig.URLOptions{User: h.name, Addr: h.toPostgres.Addr()}), "--kafka", h.toKafka.Addr(),
	}})
	h.relay = r
	go func() {
		defer close(r.watched)
		if !h.w.allowGaps {
			h.watchMetrics(r)
		}
		<-r.Done()
		if !r.doomed.Load() {
			h.w.t.Errorf("the relay on %s exited by itself, with code %d", h.name, r.WaitExit())
		}
	}()
	rig.Eventually(h.w.t, "the relay on "+h.name+" to listen", func() bool {
		status, _ := r.Get("/healthz")
		return status == http.StatusOK || !r.Running()
	})
}

// watchMetrics scrapes r until it exits, and fails the run on a gap or an undelivered
// row. A scrape evaluates the gap checks itself, so it can report a gap that no log has.
func (h *host) watchMetrics(r *relay) {
	for {
		select {
		case <-r.Done():
			return
		case <-time.After(scrapeInterval):
		}
		_, page := r.Get("/metrics")
		if series := lossMetricPattern.FindString(page); series != "" {
			h.w.t.Errorf("the relay on %s exports %s", h.name, series)
			return
		}
	}
}

func (h *host) kill() {
	h.relay.doomed.Store(true)
	h.relay.Kill()
	h.bury()
}

func (h *host) terminate() {
	h.relay.doomed.Store(true)
	if code := h.relay.Stop(); code != 0 {
		h.w.t.Errorf("the relay on %s exited %d on SIGTERM", h.name, code)
	}
	h.bury()
}

func (h *host) freeze(period time.Duration) {
	h.relay.Signal(syscall.SIGSTOP)
	time.Sleep(period)
	h.relay.Signal(syscall.SIGCONT)
}

// finish stops the last relay, which must have got over every fault by itself.
func (h *host) finish() {
	if h.relay == nil { // a fault failed half way
		return
	}
	if !h.w.t.Failed() {
		h.relay.WaitReady()
	}
	h.terminate()
}

// bury inspects the log of a relay that has been told to end, and frees what it had.
func (h *host) bury() {
	r := h.relay
	h.relay = nil
	<-r.watched
	output := r.Log()
	h.w.journal.Printf("log of the relay on %s:\n%s", h.name, output)
	for line := range strings.Lines(output) {
		if !h.w.allowGaps && strings.Contains(line, gapSourceJSON) {
			h.w.t.Errorf("the relay on %s reported a gap: %s", h.name, line)
			break
		}
	}
	r.scope.close()
}

// scope is a T whose cleanups can run early. Without it, a failed run would end by
// printing the logs of hundreds of relays that did nothing wrong.
type scope struct {
	rig.T
	cleanups []func()
}

func (s *scope) Cleanup(f func()) { s.cleanups = append(s.cleanups, f) }

func (s *scope) close() {
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
}
