package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/walpost/walpost/test/bench/results"
	"github.com/walpost/walpost/test/rig"
)

const (
	deadLetterGroup = "dead-letters"
	letterCount     = 100_000
	// letterLimitConfig allows one more letter than letterCount, and keeps the relay ready.
	letterLimitConfig = "dead_letters: {limit: 200000}\n"

	// openLetterPeriod includes one of each periodic statement that reads all open letters.
	openLetterPeriod = 110 * time.Second
	trickleInterval  = 100 * time.Millisecond

	// insertDeadSQL inserts $2 events with an illegal topic, whose keys are the numbers from $1.
	insertDeadSQL = `INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload)
		SELECT 'no spaces', ($1::int + n)::text, 'OrderPlaced', jsonb_build_object('pad', repeat('x', 290)) FROM generate_series(0, $2::int - 1) n`
)

// deadLetterScenarios measure the dead-letter table. None needs Debezium.
func deadLetterScenarios() []scenario {
	manyKeys := usual.times(letterCount)
	manyKeys.perTransaction = 100
	oneKey := manyKeys
	oneKey.hasOneKey = true
	return []scenario{
		parkScenario("dead-letters-one-key", "of one key behind a dead letter", oneKey),
		parkScenario("dead-letters-many-keys", fmt.Sprintf("of %d keys with their topic", keys), manyKeys),
		{name: "dead-letters-open", group: deadLetterGroup, run: measureOpenLetterCPU,
			about:   fmt.Sprintf("the database's CPU with %d open dead letters, an insert every %s and cleanup on", letterCount, trickleInterval),
			targets: []results.Target{typical("dead-letters-open", results.DatabaseCPU, 2)}},
	}
}

func parkScenario(name, description string, large workload) scenario {
	s := scenario{name: name, group: deadLetterGroup,
		about: fmt.Sprintf("parking and releasing %d and %d events %s", large.events/10, large.events, description),
		run: atTwoSizes(name, large, func(l *lab, _ rig.T, name string, load workload) {
			load.events = l.scaledEvents(load.events)
			race{name: "jobs"}.warm(l, l.backlog(usual.times(l.scaledEvents(usual.events))), walpost)
			l.repeat(name, func(t rig.T) { l.afterFirstStart(t, load).measureParkAndRelease(name) })
		})}
	for _, phase := range []string{name + "/park", name + "/release"} {
		s.targets = append(s.targets, medianTarget(phase+"/small", results.Rate, ">=", 50_000),
			medianTarget(phase+"/large", results.Rate, ">=", 50_000), growth(phase, results.Rate, ">=", 0.8))
	}
	return s
}

// newLetterCounter returns a function that counts the stored letters. It reads one index entry until
// the ids reach total, since count(*) would take CPU from the run, and ids commit out of order.
func (h *heat) newLetterCounter(total int) func() int64 {
	return func() int64 {
		return rig.Value[int64](h.db.Postgres, `
			SELECT CASE WHEN max(id) >= $1 THEN (SELECT count(*) FROM walpost.dead_letters) ELSE coalesce(max(id), 0) END FROM walpost.dead_letters`, total)
	}
}

// measureParkAndRelease times each phase from the moment that the relay takes the slot.
func (h *heat) measureParkAndRelease(name string) {
	// runPhase runs a relay until count reaches total, and returns its figures.
	runPhase := func(total int, count func() int64) []figure {
		h.settle()
		cpuBefore := h.db.readCPUTime(h.t, 0)
		relay := h.relay(letterLimitConfig)
		relay.await(total, count, 0)
		relay.stop()
		databaseCPU := h.db.readCPUTime(h.t, 0) - cpuBefore
		return append(relay.figures(h.db.takenAt(h.t, h.slot), h.db.events),
			figure{results.DatabaseEventCPU, databaseCPU.Seconds() * 1e6 / float64(h.db.events)})
	}
	record := func(phase string, figures []figure) {
		h.record(strings.Replace(name, "/", "/"+phase+"/", 1), walpost, h.db.String(), h.walpostSettings(), figures...)
	}
	topic := h.db.topicNames()[0]
	storedCount := h.db.events
	if h.db.hasOneKey {
		h.db.Exec(insertDeadSQL, 0, 1)
		storedCount++
	} else {
		h.succeed("dead-letters", "park", "--topic", topic)
	}
	h.db.fill()
	figures := runPhase(storedCount, h.newLetterCounter(storedCount))
	if sentCount := h.inKafka(); sentCount > 0 {
		h.t.Fatalf("%d parked events reached Kafka", sentCount)
	}
	record("park", figures)

	if h.db.hasOneKey {
		h.succeed("dead-letters", "discard", "--yes", rig.Value[string](h.db.Postgres, "SELECT id::text FROM walpost.dead_letters WHERE state = 'dead'"))
	} else {
		h.succeed("dead-letters", "retry", "--yes", "--topic", topic)
	}
	figures = runPhase(h.db.events, h.inKafka)
	h.audit(expectation{})
	record("release", figures)
}

// measureOpenLetterCPU runs once, whatever -runs is.
func measureOpenLetterCPU(l *lab, t rig.T) {
	if len(l.field([]string{walpost}, []string{walpost})) == 0 {
		return
	}
	h := l.newHeat(t, l.newDatabase(t, usual, ""), usualPartitions)
	relay := h.startStreaming(letterLimitConfig + "cleanup: {retain: 1s}")
	deadCount := l.scaledEvents(letterCount)
	h.db.Exec(insertDeadSQL, keys, deadCount)
	relay.await(deadCount, h.newLetterCounter(deadCount), 0)
	h.db.Exec("ANALYZE") // in place of autovacuum, which is off

	writer, err := h.db.Pool().Acquire(context.Background())
	must(t, err)
	defer writer.Release()
	insertedCount := 0
	insertFor := func(period time.Duration) {
		for end := time.Now().Add(period); time.Now().Before(end); time.Sleep(trickleInterval) {
			_, err := writer.Exec(context.Background(), `INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload) VALUES ('order0', '0', 'OrderPlaced', '{}')`)
			must(t, err)
			insertedCount++
		}
	}
	readCPU := func() time.Duration { return h.db.readCPUTime(t, int(writer.Conn().PgConn().PID())) }

	insertFor(10 * time.Second) // cleanup's first scan of the letters is not part of the period
	period := l.scaledPeriod(openLetterPeriod)
	start, cpuBefore := time.Now(), readCPU()
	insertFor(period)
	cpu, elapsed := readCPU()-cpuBefore, time.Since(start)

	relay.await(insertedCount, h.inKafka, 0)
	rig.Eventually(t, "cleanup to delete the delivered rows", func() bool {
		return rig.Value[int](h.db.Postgres, "SELECT count(*) FROM outbox") == deadCount
	})
	relay.stop()
	l.record("dead-letters-open", walpost, fmt.Sprintf("%d open dead letters and an insert every %s, for %s", deadCount, trickleInterval, period),
		relay.settings, figure{results.DatabaseCPU, 100 * cpu.Seconds() / elapsed.Seconds()})
}

// readCPUTime returns the CPU time of all the server's processes, including those that have
// exited, except the backend with excludedPID.
func (db *database) readCPUTime(t rig.T, excludedPID int) (total time.Duration) {
	pidFile, err := os.ReadFile(filepath.Join(db.DataDir(), "postmaster.pid"))
	must(t, err)
	postmasterPID, _, _ := strings.Cut(string(pidFile), "\n")
	childPIDs, err := os.ReadFile(fmt.Sprintf("/proc/%s/task/%[1]s/children", postmasterPID))
	must(t, err)
	for _, pid := range append(strings.Fields(string(childPIDs)), postmasterPID) {
		// A child that has exited meanwhile is included in the postmaster's times, which are read last.
		stat, err := os.ReadFile("/proc/" + pid + "/stat")
		if err != nil || pid == strconv.Itoa(excludedPID) {
			continue
		}
		// After the command name, fields 11 to 14 are utime, stime, cutime and cstime, in units of 10 ms.
		_, fields, _ := strings.CutLast(string(stat), ")")
		for _, field := range strings.Fields(fields)[11:15] {
			tickCount, err := strconv.Atoi(field)
			must(t, err)
			total += time.Duration(tickCount) * 10 * time.Millisecond
		}
	}
	return total
}
