package main

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/walpost/walpost/test/bench/results"
	"github.com/walpost/walpost/test/rig"
)

// A job is work beside the stream that is timed at two sizes, from the launch.
type job func(l *lab, t rig.T, name string, load workload)

func wideScenarios() []scenario {
	// Nothing may grow faster than its input; the margin is for noise.
	wide := func(name, about string, large workload, run job, more ...results.Target) scenario {
		return scenario{name: name, group: "wide", about: fmt.Sprintf("%s, on %d and %d events", about, large.events/10, large.events),
			run: atTwoSizes(name, large, run), targets: append(more, growth(name, results.Rate, ">=", 0.8))}
	}
	repeated := func(once job) job {
		return func(l *lab, _ rig.T, name string, load workload) {
			load.events = l.scaledEvents(load.events)
			race{name: "jobs"}.warm(l, l.backlog(usual.times(l.scaledEvents(usual.events))), walpost)
			l.repeat(name, func(t rig.T) { once(l, t, name, load) })
		}
	}
	drained := func(r race) job {
		return func(l *lab, t rig.T, name string, load workload) {
			r.name, r.load, r.contenders = name, load, []string{walpost, walpostPlain}
			r.run(l, t)
		}
	}
	// These use up their rows, so each run writes its own, and quickly.
	consumed := usual.times(200_000)
	consumed.perTransaction = 100
	return []scenario{
		wide("backfill", "a first start that sends the table", usual, repeated(timeBackfill)),
		wide("replay", "sending the table again", usual, repeated(timeReplay)),
		wide("verify", "comparing the table with the topic", usual, repeated(timeVerify)),
		wide("exactly-once", "a drain in Kafka transactions", usual,
			drained(race{transactional: true, feature: func(*heat) string { return "delivery: exactly-once" }}),
			against("exactly-once/large", results.Rate, walpostPlain, ">=", 0.8)),
		wide("validation", "a drain that checks a JSON Schema", orders, drained(race{feature: validation})),
		wide("avro", "a drain that encodes JSON as Avro", orders, drained(race{feature: avroEncoding, encoded: true})),
		wide("polling", "a drain without a slot", consumed, repeated(timePolling)),
	}
}

func (h *heat) recordJob(name string, r *runner, start time.Time) {
	h.record(name, walpost, h.db.String(), h.walpostSettings(), r.figures(start, h.db.events)...)
}

// succeed runs a command of walpost to its end.
func (h *heat) succeed(args ...string) *runner {
	r := h.start(h.walpost("", args...))
	r.awaitExit()
	return r
}

// deliver runs a relay until Kafka holds every event.
func (h *heat) deliver(config string, args ...string) *runner {
	relay := h.relay(config, args...)
	relay.await(h.db.events, h.inKafka, 0)
	relay.stop()
	return relay
}

func timeBackfill(l *lab, t rig.T, name string, load workload) {
	h := l.newHeat(t, l.backlog(load), usualPartitions)
	l.settle()
	relay := h.deliver("", "--backfill", "all")
	h.audit(expectation{unordered: true})
	h.recordJob(name, relay, relay.launched)
}

func timeReplay(l *lab, t rig.T, name string, load workload) {
	h := l.newHeat(t, l.backlog(load), usualPartitions)
	l.settle()
	replay := h.succeed("replay", "--yes")
	h.audit(expectation{unordered: true})
	h.recordJob(name, replay, replay.launched)
}

func timeVerify(l *lab, t rig.T, name string, load workload) {
	h := l.newHeat(t, l.backlog(load), usualPartitions)
	h.copyBacklog()
	h.deliver("")
	l.settle()
	verify := h.succeed("verify", "--json")
	var report struct{ Matched int }
	must(t, json.Unmarshal([]byte(verify.process.Stdout()), &report))
	if report.Matched != load.events {
		t.Fatalf("verify matched %d of %d rows", report.Matched, load.events)
	}
	h.recordJob(name, verify, verify.launched)
}

func timePolling(l *lab, t rig.T, name string, load workload) {
	const config = "source: poll"
	h := l.newHeat(t, l.newDatabase(t, load, config), usualPartitions)
	h.db.fill()
	h.db.Exec("ANALYZE outbox")
	l.settle()
	relay := h.deliver(config)
	h.audit(expectation{unordered: true})
	h.recordJob(name, relay, relay.launched)
}
