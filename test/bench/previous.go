package main

import (
	"slices"

	"github.com/walpost/walpost/test/rig"
)

// storedState is a dump of the walpost schema after one contender's first start.
type storedState struct{ slot, dumpSQL string }

// alternateReleases runs both releases -runs times, and reverses their order after each
// round so that neither always follows the other. A contender that fails is not run again.
func (l *lab) alternateReleases(name string, run func(t rig.T, contender string)) {
	releases := []string{walpost, walpostPrevious}
	contenders := l.field(releases, releases)
	for range l.runs {
		contenders = slices.DeleteFunc(contenders, func(contender string) bool {
			return !l.attempt(name+" by "+contender, func(t rig.T) { run(t, contender) })
		})
		slices.Reverse(contenders)
	}
}

// useRelease selects the contender's binary, and drops the walpost schema, whose format the releases do not share.
func (h *heat) useRelease(contender string) {
	if contender == walpostPrevious {
		h.binary = rig.PreviousBinary(h.t)
	}
	h.db.Exec("DROP SCHEMA IF EXISTS walpost CASCADE")
}

// runClient runs a Postgres client program on the database, and returns its standard output.
func (h *heat) runClient(program, stdin string, args ...string) string {
	result := rig.Command{Binary: h.db.Bin(program), Args: append(args, "--dbname", h.db.URL()), Stdin: stdin}.Run(h.t)
	if result.Code != 0 {
		h.t.Fatalf("%s exited %d", program, result.Code)
	}
	return result.Stdout
}

// compareWithPrevious makes both releases drain the same WAL. Each run restores the state
// of a first start that preceded the backlog. Otherwise the relay would adopt the slot,
// and the time would include its listing of the table's rows as unsent.
func (r race) compareWithPrevious(l *lab, t rig.T) {
	r.load.events = l.scaledEvents(r.load.events)
	db := l.newDatabase(t, r.load, "")
	db.Exec("SELECT pg_create_logical_replication_slot($1, 'pgoutput')", masterSlot)
	states := map[string]storedState{}
	for _, contender := range []string{walpost, walpostPrevious} {
		if !l.attempt(r.name+", first start of "+contender, func(t rig.T) {
			h := l.newHeat(t, db, 0)
			h.useRelease(contender)
			h.startStreaming(r.config).stop()
			states[contender] = storedState{slot: h.slot, dumpSQL: h.runClient("pg_dump", "", "--schema=walpost")}
		}) {
			return
		}
	}
	db.fill()
	db.Exec("DROP SCHEMA walpost CASCADE")
	if !(race{name: r.name}).warm(l, db, walpost) {
		return
	}
	l.alternateReleases(r.name, func(t rig.T, contender string) {
		h, state := l.newHeat(t, db, usualPartitions), states[contender]
		h.slot = state.slot
		db.dropSlotAtCleanup(t, h.slot)
		h.useRelease(contender)
		h.runClient("psql", state.dumpSQL, "--no-psqlrc", "--set=ON_ERROR_STOP=1")
		h.copyBacklog()
		r.time(h, contender, map[uint64]string{})
	})
}

func compareLatencyWithPrevious(l *lab, _ rig.T) {
	l.alternateReleases("cost-latency", func(t rig.T, contender string) {
		h := l.newHeat(t, l.newDatabase(t, usual, ""), usualPartitions)
		h.useRelease(contender)
		h.succeed("init")
		h.measureLatency("cost-latency", contender)
	})
}
