package main

import (
	"fmt"
	"time"

	"github.com/walpost/walpost/test/bench/results"
	"github.com/walpost/walpost/test/rig"
)

const (
	costGroup = "cost"
	// retainingConfig writes the delivery log and deletes no row during a run.
	retainingConfig = "cleanup: {retain: 24h}"
	// deletingConfig deletes each row as soon as it is delivered.
	deletingConfig = "cleanup: {retain: 1ms}"

	writeArrivalRate = 1000
	idlePeriod       = 3 * time.Minute
	scrapeInterval   = 15 * time.Second
)

// costScenarios measure what the write-ahead checkpoint and the delivery log cost. None needs Debezium.
func costScenarios() []scenario {
	batched := usual
	batched.perTransaction = 100
	drain := func(name string, load workload, config, about string) scenario {
		return scenario{name: name, group: costGroup, about: about + ", beside the previous release",
			run:     race{name: name, load: load, config: config}.compareWithPrevious,
			targets: []results.Target{against(name, results.Rate, walpostPrevious, ">=", 0.95)}}
	}
	latency := scenario{name: "cost-latency", group: costGroup, about: "commit to consumer, beside the previous release", run: compareLatencyWithPrevious}
	for _, rate := range arrivalRates {
		for _, measure := range []results.Measure{results.P50, results.P99} {
			latency.targets = append(latency.targets, against(latencyName(latency.name, rate), measure, walpostPrevious, "<=", 1.05))
		}
	}
	return []scenario{
		drain("cost-drain-1", usual, "", "drain-1 with cleanup off"),
		drain("cost-drain-1-cleanup", usual, retainingConfig, "drain-1 with cleanup on"),
		drain("cost-drain-100", batched, "", "drain-100 with cleanup off"),
		drain("cost-drain-100-cleanup", batched, retainingConfig, "drain-100 with cleanup on"),
		latency,
		writeRateScenario("cost-writes", "", "off"),
		writeRateScenario("cost-writes-cleanup", deletingConfig, "deleting"),
		cleanupScenario("cost-cleanup", "with a primary key", ""),
		cleanupScenario("cost-cleanup-no-index", "without an index", "ALTER TABLE outbox DROP CONSTRAINT outbox_pkey"),
		{name: "cost-idle", group: costGroup, about: "WAL of an idle relay with cleanup on", run: measureIdleWAL,
			targets: []results.Target{typical("cost-idle", results.HourlyWAL, 1_000_000)}},
	}
}

// countWriteTransactions returns how many transaction ids the server has used. The query uses none.
func (db *database) countWriteTransactions() int64 {
	return rig.Value[int64](db.Postgres, "SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint")
}

// writeRateScenario counts the write transactions of a relay under a steady load.
func writeRateScenario(name, config, cleanupState string) scenario {
	return scenario{name: name, group: costGroup,
		about:   fmt.Sprintf("the relay's write transactions at %d events a second, with cleanup %s", writeArrivalRate, cleanupState),
		targets: []results.Target{medianTarget(name, results.WriteRate, "<=", 10)},
		run: func(l *lab, _ rig.T) {
			period := l.scaledPeriod(l.window)
			l.repeat(name, func(t rig.T) {
				h := l.newHeat(t, l.newDatabase(t, usual, ""), usualPartitions)
				relay := h.startStreaming(config)
				f := &flow{heat: h, job: writeJob{URL: h.url()}, in: h.consumeTopic()}
				f.hold(writeArrivalRate, period/4)
				start, countBefore := time.Now(), h.db.countWriteTransactions()
				// The writer uses one transaction for each event.
				eventCount := len(f.hold(writeArrivalRate, period))
				writeCount, elapsed := h.db.countWriteTransactions()-countBefore-int64(eventCount), time.Since(start)
				relay.stop()
				l.record(name, walpost, fmt.Sprintf("%d events/s for %s", writeArrivalRate, period), relay.settings,
					figure{results.WriteRate, float64(writeCount) / elapsed.Seconds()})
			})
		}}
}

// cleanupScenario times cleanup at two sizes, on a standard outbox that alterSQL has changed.
func cleanupScenario(name, tableDescription, alterSQL string) scenario {
	large := million
	large.perTransaction = 100
	return scenario{name: name, group: costGroup,
		about: fmt.Sprintf("deleting %d and %d delivered rows from a table %s", large.events/10, large.events, tableDescription),
		targets: []results.Target{
			medianTarget(name+"/small", results.Rate, ">=", 100_000), medianTarget(name+"/large", results.Rate, ">=", 100_000),
			growth(name, results.Rate, ">=", 0.8),
		},
		run: atTwoSizes(name, large, func(l *lab, _ rig.T, name string, load workload) {
			load.events = l.scaledEvents(load.events)
			l.repeat(name, func(t rig.T) {
				db := l.newDatabase(t, load, "")
				db.Exec(alterSQL + ";")
				l.newHeat(t, db, usualPartitions).measureCleanup(name)
			})
		})}
}

// recordDeletesSQL records when each transaction that deletes from the outbox began.
const recordDeletesSQL = `CREATE TABLE delete_transactions (started_at timestamptz);
	CREATE FUNCTION record_delete() RETURNS trigger LANGUAGE plpgsql AS
		'BEGIN INSERT INTO public.delete_transactions VALUES (now()); RETURN NULL; END';
	CREATE TRIGGER record_delete BEFORE DELETE ON outbox FOR EACH STATEMENT EXECUTE FUNCTION record_delete()`

func (h *heat) measureCleanup(name string) {
	// Cleanup deletes only rows that were delivered while it was on.
	h.startStreaming(retainingConfig).stop()
	h.db.fill()
	h.deliver(retainingConfig)
	h.db.Exec("ANALYZE") // in place of autovacuum, which is off
	h.db.Exec(recordDeletesSQL)
	lastRow := rig.Value[string](h.db.Postgres, "SELECT max(ctid)::text FROM outbox")
	h.settle()
	relay := h.relay(deletingConfig)
	// Test lastRow first, because a search for any row reads all the emptied pages.
	relay.await(1, func() int64 {
		return rig.Value[int64](h.db.Postgres,
			"SELECT (NOT (EXISTS (SELECT FROM outbox WHERE ctid = $1::text::tid) OR EXISTS (SELECT FROM outbox)))::int", lastRow)
	}, 0)
	relay.stop()
	h.audit(expectation{})
	// The delay before the first DELETE is constant. In the rate, it would hide a superlinear cost.
	start := rig.Value[time.Time](h.db.Postgres, "SELECT min(started_at) FROM delete_transactions")
	h.record(name, walpost, h.db.String(), relay.settings,
		append(relay.figures(start, h.db.events), figure{results.FirstDelete, milliseconds(start.Sub(relay.launched))})...)
}

// measureIdleWAL runs once, whatever -runs is. It counts all of the server's WAL.
func measureIdleWAL(l *lab, t rig.T) {
	if len(l.field([]string{walpost}, []string{walpost})) == 0 {
		return
	}
	h := l.newHeat(t, l.newDatabase(t, usual.times(1), ""), usualPartitions)
	h.startStreaming(deletingConfig).stop()
	h.db.fill()
	getInsertLSN := func() int64 {
		return rig.Value[int64](h.db.Postgres, "SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint")
	}

	launchLSN := getInsertLSN()
	relay := rig.StartRelay(t, h.walpost(deletingConfig))
	rig.Eventually(t, "cleanup to delete the event", func() bool {
		return rig.Value[bool](h.db.Postgres, "SELECT NOT EXISTS (SELECT FROM outbox)")
	})
	idleLSN, countBefore, start := getInsertLSN(), h.db.countWriteTransactions(), time.Now()
	// After a checkpoint, the first write to each page logs the whole page, as it does in production.
	h.db.Exec("CHECKPOINT")
	period := l.scaledPeriod(idlePeriod)
	for remaining := period; remaining > 0; remaining = period - time.Since(start) {
		time.Sleep(min(remaining, scrapeInterval))
		if relay.Metric("walpost_leader") != 1 || !relay.Ready() {
			t.Fatalf("the idle relay is no longer a ready leader after %s", time.Since(start))
		}
	}
	startupBytes, idleBytes := float64(idleLSN-launchLSN), float64(getInsertLSN()-idleLSN)
	writeCount, elapsed := h.db.countWriteTransactions()-countBefore, time.Since(start)
	h.audit(expectation{})
	l.record("cost-idle", walpost, "idle for "+period.String(), h.walpostSettings(),
		figure{results.StartupWAL, startupBytes}, figure{results.IdleWAL, idleBytes}, figure{results.IdleWrites, float64(writeCount)},
		figure{results.HourlyWAL, startupBytes + idleBytes/elapsed.Hours()})
}
