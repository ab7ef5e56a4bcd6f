// Package chaos drives the walpost binary through a seeded schedule of faults,
// under concurrent writers, and then audits what reached Kafka. RunActions does the
// same for operator actions, with cleanup on.
//
// The seed fixes the faults, their lengths and each writer's transactions. How they
// fall against each other depends on the machine, so a seed repeats a run only roughly.
package chaos

import (
	"io"
	"log"
	"time"

	"github.com/walpost/walpost/test/chaos/ledger"
	"github.com/walpost/walpost/test/rig"
)

// Options describes a run. It goes on until it has both its faults and its events.
type Options struct {
	Seed           uint64
	Faults, Events int
	// Rate is the events a second that the writers aim for.
	Rate int
	// Kinds are the faults to draw from. The first round has each of them once.
	Kinds []Kind
	// ExactlyOnce runs the relays in that mode, in which a duplicate fails the run.
	ExactlyOnce bool
	// Binary is the relay, by default the rig's.
	Binary string
	// Journal, if set, gets each fault as it begins and ends, and every relay's log.
	Journal io.Writer
}

// StartKafka starts the cluster that Run needs. Runs can share it one after another.
func StartKafka(t rig.T) *rig.Kafka {
	t.Helper()
	return rig.StartKafka(t, rig.KafkaOptions{Brokers: 3, Links: len(hostNames)})
}

// world is all that a fault can act on.
type world struct {
	t       rig.T
	pg      *rig.Postgres
	kafka   *rig.Kafka
	ledger  *ledger.Ledger
	hosts   []*host
	journal *log.Logger
	// config is every relay's.
	config string
	// binary is the walpost program, or "" for the rig's.
	binary string
	// allowGaps is false if any reported gap or undelivered row fails the run.
	allowGaps bool
	// unusedAddr has no listener, so `walpost status` reports from the database alone.
	unusedAddr string
}

const payloadSize = 120

// Run fails t if a relay exits by itself, reports a gap or stalls. What the checker
// found is for the caller to judge.
func Run(t rig.T, kafka *rig.Kafka, opts Options) Report {
	t.Helper()
	w := newWorld(t, kafka, opts)
	began := time.Now()
	load := startLoad(w, w.ledger.InsertSQL(), opts.Seed, opts.Rate)
	defer load.stop()
	flow := watchFlow(w, load)
	defer flow.stop()

	report := Report{Seed: opts.Seed, ExactlyOnce: opts.ExactlyOnce, Faults: newDirector(w, load, flow, opts).run()}
	load.stop()
	report.Elapsed, report.Transactions = time.Since(began), load.counts()

	t.Logf("the faults are over; draining and auditing")
	if err := w.ledger.Drain(rig.Patience); err != nil {
		t.Errorf("the relays do not catch up: %v", err)
	}
	w.finishHosts()
	load.checkDurable()
	report.Tally = w.ledger.Audit()
	return report
}

func newWorld(t rig.T, kafka *rig.Kafka, opts Options) *world {
	t.Helper()
	if opts.Journal == nil {
		opts.Journal = io.Discard
	}
	w := &world{t: t, kafka: kafka, binary: opts.Binary, unusedAddr: rig.FreeAddr(t), journal: log.New(opts.Journal, "", log.Ltime|log.Lmicroseconds)}
	if w.config = relayConfig; opts.ExactlyOnce {
		w.config += "delivery: exactly-once\n"
	}
	w.pg = rig.StartPostgres(t, rig.PostgresOptions{Settings: map[string]string{
		// A commit returns once the kernel has its WAL. Only processes crash here, never
		// the kernel, so that is durable without fsync; checkDurable makes sure.
		"synchronous_commit": "on",
		// Small enough that bulk transactions are decoded from disk.
		"logical_decoding_work_mem": "256kB",
	}})
	w.ledger = ledger.Open(t, w.pg, kafka, payloadSize)
	w.startHosts()
	return w
}

func (w *world) startHosts() {
	for _, name := range hostNames {
		h := newHost(w, name)
		h.start()
		h.relay.WaitReady()
		w.hosts = append(w.hosts, h)
	}
}

// finishHosts stops the relays, and fails the run if `walpost status` then reports a gap.
func (w *world) finishHosts() {
	for _, h := range w.hosts {
		h.finish()
	}
	if gap := w.readStatusGap(); gap != nil {
		w.t.Errorf("walpost status reports a gap at the end of the run: %s", gap.Cause)
	}
}
