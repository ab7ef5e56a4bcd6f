package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/walpost/walpost/test/bench/results"
	"github.com/walpost/walpost/test/rig"
)

// The contenders.
const (
	walpost = "walpost"
	// walpostPlain runs beside walpost, without the feature that a scenario times.
	walpostPlain = "walpost-plain"
	// walpostPrevious is the previous release, built from rig.PreviousCommit.
	walpostPrevious = "walpost-previous"
	debeziumDefault = "debezium-default"
	debeziumTuned   = "debezium-tuned"
	recvlogical     = "pg_recvlogical"
	discard         = "discard"
	eager           = "eager"
	floorStream     = "floor-stream"
	floorProduce    = "floor-produce"
)

// contenderNames are what -contenders takes.
var contenderNames = []string{walpost, walpostPrevious, "debezium", debeziumDefault, debeziumTuned, recvlogical, discard, eager, "floor"}

// brokerWarmUp keeps the broker's JVM from compiling on the cores that a timed run needs.
const brokerWarmUp = 8 * time.Second

// race is a backlog that contenders drain in turn.
type race struct {
	name       string
	load       workload
	contenders []string
	// partitions is for each topic; 0 is usualPartitions.
	partitions int
	link       link
	// fromLaunch starts the clock with the process, not when it takes the slot.
	fromLaunch bool
	// connector, if set, has more keys for Debezium, and walpost runs the same config.
	connector settings
	// tuning adapts throughputTuning to the workload.
	tuning settings
	// feature returns the YAML that walpost has and walpostPlain has not.
	feature func(*heat) string
	// config is YAML for every walpost contender.
	config                 string
	encoded, transactional bool
}

func (r race) run(l *lab, _ rig.T) {
	able := []string{walpost, debeziumTuned, debeziumDefault, recvlogical, discard, eager}
	if r.feature != nil {
		able = r.contenders
	}
	field := l.field(r.contenders, able)
	if len(field) == 0 {
		return
	}
	r.load.events = l.scaledEvents(r.load.events)
	db := l.backlog(r.load)
	field = slices.DeleteFunc(slices.Clone(field), func(contender string) bool { return !r.warm(l, db, contender) })

	checksums := map[uint64]string{}
	for range l.runs {
		if r.link.roundTrip > 0 {
			l.record(r.name, "link", r.load.String(), "", figure{results.RoundTrip, milliseconds(l.network().SetRoundTrip(l.t, r.link.roundTrip))})
		}
		// In turn, so that a slow spell of the machine touches all. Who fails drops out.
		field = slices.DeleteFunc(field, func(contender string) bool {
			return !l.attempt(r.name+" by "+contender, func(t rig.T) { r.time(r.newHeat(l, t, db, contender), contender, checksums) })
		})
	}
}

func produces(contender string) bool {
	return isDebezium(contender) || strings.HasPrefix(contender, walpost)
}

func isDebezium(contender string) bool { return strings.HasPrefix(contender, "debezium") }

func (r race) newHeat(l *lab, t rig.T, db *database, contender string) *heat {
	partitions := 0
	if produces(contender) {
		partitions = cmp.Or(r.partitions, usualPartitions)
	}
	h := l.newHeat(t, db, partitions)
	h.link = r.link
	h.copyBacklog()
	return h
}

func (r race) debezium(l *lab, contender string) debeziumSetup {
	return l.debeziumSetup(contender, r.link, l.jvm, throughputTuning.with(r.tuning, l.tuning))
}

func (r race) start(h *heat, contender string) *runner {
	switch {
	case isDebezium(contender):
		return h.connector(r.debezium(h.lab, contender), r.connector)
	case contender == recvlogical:
		return h.start(rig.Command{Binary: h.db.Bin("pg_recvlogical"), Network: h.place(), Args: []string{
			"--dbname", h.url(), "--slot", h.slot, "--start", "--no-loop", "--endpos", h.db.endLSN.String(),
			"--option", "proto_version=1", "--option", "publication_names=" + publication,
			"--file", os.DevNull, "--fsync-interval", "0",
		}})
	case contender == discard:
		reader := h.play(role{Read: &readJob{URL: h.url(), Slot: h.slot, Events: h.db.events,
			Window: h.gulpWindow, Pause: time.Duration(h.gulpPauseMsec) * time.Millisecond}})
		reader.settings = fmt.Sprintf("window %d, pause %d ms", h.gulpWindow, h.gulpPauseMsec)
		return reader
	case contender == eager:
		return h.play(role{Read: &readJob{URL: h.url(), Slot: h.slot, Events: h.db.events}})
	case r.connector != nil:
		return h.relay("", "--debezium", h.connectorFile(r.connector))
	case r.feature != nil && contender == walpost:
		return h.relay(r.feature(h))
	}
	return h.relay(r.config)
}

// warm drains untimed, for the sake of the broker's JVM or of Debezium's.
func (r race) warm(l *lab, db *database, contender string) (ok bool) {
	if r.link.roundTrip > 0 {
		l.network().SetRoundTrip(l.t, r.link.roundTrip)
	}
	jvm, period := fmt.Sprint("broker, TLS ", r.link.tls), brokerWarmUp
	if isDebezium(contender) {
		jvm, period = fmt.Sprint(r.debezium(l, contender).worker), l.warmUp
	} else if !produces(contender) {
		return true
	}
	ok = true
	l.warm(jvm, r.name, period, func(left time.Duration) time.Duration {
		used := left
		ok = l.attempt(r.name+", warming up "+contender, func(t rig.T) {
			h := r.newHeat(l, t, db, contender)
			runner := r.start(h, contender)
			done := runner.await(db.events, h.inKafka, left)
			runner.stop()
			used, _ = runner.since(db.takenAt(t, h.slot))
			fmt.Printf("(warming up, %s: %s events/s)\n", contender, results.Number(float64(done)/used.Seconds()))
		})
		return used
	})
	return ok
}

// time drains until Kafka holds every event or, for a bare reader, until that exits.
func (r race) time(h *heat, contender string, checksums map[uint64]string) {
	if isDebezium(contender) {
		h.worker(r.debezium(h.lab, contender).worker)
	}
	h.settle()
	runner := r.start(h, contender)
	if !produces(contender) {
		runner.awaitExit()
	} else {
		done := runner.await(h.db.events, h.inKafka, 0)
		if r.transactional && contender == walpost {
			runner.awaitStill(h.inKafka, done)
		}
		runner.stop()
		checksum := h.audit(expectation{encoded: r.encoded && contender != walpostPlain})
		if checksums[checksum] = contender; r.connector != nil && len(checksums) > 1 {
			h.t.Fatalf("the contenders wrote different records; their checksums are %v", checksums)
		}
	}
	start := runner.launched
	if !r.fromLaunch {
		start = h.db.takenAt(h.t, h.slot)
	}
	h.record(r.name, contender, r.load.String(), runner.settings, runner.figures(start, h.db.events)...)
}
