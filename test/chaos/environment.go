package chaos

import (
	"fmt"
	"log"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/walpost/walpost/test/chaos/checker"
	"github.com/walpost/walpost/test/rig"
)

const (
	topicPrefix = "outbox.event."
	// actionConfig has a retain short enough that cleanup removes rows between rounds. It
	// keeps the default server timeouts, because no action needs to exceed them.
	actionConfig = "cleanup: {retain: 2s}\nshutdown_timeout: 2s\nlog: {format: json}\n"
	// eventsPerSecond is the writers' rate in each environment.
	eventsPerSecond = 200
	pollInterval    = 100 * time.Millisecond
)

// environment is one Postgres server with an outbox, its writers and two relays.
// Only one goroutine uses it.
type environment struct {
	*world
	// name is the prefix of the aggregate types, and is unique per Kafka cluster.
	name      string
	layout    layout
	random    *rand.Rand
	load      *load
	consumers []*topicConsumer
	audit     *checker.DeliveryAudit
	report    *LayoutReport
	// steps lists the actions and remedies so far, for a failure message.
	steps []string

	// The current schema of the outbox.
	table       string
	columns     mappedColumns
	addedShards []int
	lastSuffix  int
}

func startEnvironment(t rig.T, kafka *rig.Kafka, opts ActionOptions, layoutIndex int, report *LayoutReport) *environment {
	e := &environment{
		name: opts.Schedule.Name + "-" + layouts[layoutIndex].name, layout: layouts[layoutIndex],
		random: rand.New(rand.NewPCG(opts.Seed, uint64(layoutIndex)+1)),
		audit:  checker.NewDeliveryAudit(), report: report,
		table: "outbox", columns: initialColumns, lastSuffix: 1,
	}
	e.world = &world{
		t: t, kafka: kafka, config: actionConfig, allowGaps: opts.Schedule.allowGaps, unusedAddr: rig.FreeAddr(t),
		journal: log.New(opts.Journal, e.name+" ", log.Ltime|log.Lmicroseconds|log.Lmsgprefix),
		pg:      rig.StartPostgres(t, rig.PostgresOptions{}),
	}
	e.createSchema()
	for index := range 2 {
		consumer := &topicConsumer{t: t, kafka: kafka, topic: fmt.Sprintf("%s%s-%d", topicPrefix, e.name, index)}
		kafka.CreateTopic(t, consumer.topic, partitionCount)
		t.Cleanup(consumer.resetClient)
		e.consumers = append(e.consumers, consumer)
	}
	e.startHosts()
	e.load = startLoad(e.world, e.buildInsertSQL(outboxView, initialColumns, writerShard), e.random.Uint64(), eventsPerSecond)
	t.Cleanup(e.load.stop)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("last steps:\n  %s", strings.Join(e.steps[max(0, len(e.steps)-20):], "\n  "))
		}
	})
	e.waitForFirstCleanup()
	return e
}

// waitForFirstCleanup waits until events are delivered and a row is removed, so that
// the first action does not run on empty topics or before cleanup has started.
func (e *environment) waitForFirstCleanup() {
	e.writeEvents()
	initialIDs := e.readTableIDs()
	e.waitUntilDeliveredOrGap()
	rig.Eventually(e.t, "cleanup to remove a delivered row", func() bool {
		return len(initialIDs) == 0 || !slices.Contains(e.readTableIDs(), initialIDs[0])
	})
}

func (e *environment) logStep(format string, args ...any) {
	step := fmt.Sprintf(format, args...)
	e.journal.Print(step)
	e.steps = append(e.steps, time.Now().Format("15:04:05.000 ")+step)
}

// recordCondition logs and counts the state in which the current action runs.
func (e *environment) recordCondition(condition string) {
	e.logStep("  %s", condition)
	e.report.ConditionCounts[condition]++
}

// runRound runs the actions, checks delivery after each harmful one, and recovers from any gap.
func (e *environment) runRound(actions round) {
	e.report.RoundCount++
	var gap *problem
	for index, a := range actions {
		e.logStep("round %d: %s", e.report.RoundCount, a.name)
		a.run(e)
		e.report.ActionCounts[a.name]++
		if a.harmful || index == len(actions)-1 {
			e.writeEvents()
			gap = e.waitUntilDeliveredOrGap()
		}
	}
	e.recoverFromGaps(gap, len(actions))
}

// recoverFromGaps applies printed remedies until every committed event is in Kafka and no
// gap is reported. A relay reports one gap at a time, so each action may need its own
// remedy; one more is allowed for a gap that the previous round's action raised late.
func (e *environment) recoverFromGaps(gap *problem, actionCount int) {
	deadline := time.Now().Add(rig.Patience)
	for remedyCount := 0; gap != nil || e.relayReportsGap(); gap = e.waitUntilDeliveredOrGap() {
		switch {
		case gap == nil && time.Now().After(deadline):
			e.t.Fatalf("after %s, a relay still reports a gap that walpost status does not report", rig.Patience)
		case gap == nil:
		case remedyCount > actionCount:
			e.t.Fatalf("a gap is still reported after %d remedies: %s", remedyCount, gap.Cause)
		default:
			e.applyRemedy(gap)
			remedyCount++
			deadline = time.Now().Add(rig.Patience)
			e.writeEvents()
		}
	}
}

// waitUntilDeliveredOrGap waits until each event committed so far is in Kafka, or is in
// the table under a gap that both a relay and `walpost status` report. It returns that
// gap or nil. It fails at once if an event is lost.
func (e *environment) waitUntilDeliveredOrGap() *problem {
	e.collectCommittedEvents()
	for deadline := time.Now().Add(rig.Patience); ; time.Sleep(pollInterval) {
		var gap *problem
		if e.relayReportsGap() {
			gap = e.readStatusGap()
		}
		tableIDs := e.readTableIDs()
		for _, consumer := range e.consumers {
			consumer.readNewRecords(e.audit)
		}
		evaluation := e.audit.Evaluate(tableIDs, gap != nil)
		switch {
		case gap != nil && !e.allowGaps:
			e.t.Fatalf("harmless maintenance raised a gap: %s", gap.Cause)
		case evaluation.Lost.Count > 0:
			e.t.Fatalf("%d committed events are neither in Kafka nor in the table (gap reported: %t), such as %q",
				evaluation.Lost.Count, gap != nil, evaluation.Lost.Examples)
		case evaluation.Unreported.Count == 0:
			return gap
		case time.Now().After(deadline):
			e.t.Fatalf("after %s, %d committed events are not in Kafka and no gap is reported, such as %q",
				rig.Patience, evaluation.Unreported.Count, evaluation.Unreported.Examples)
		}
	}
}

// relayReportsGap reports whether a relay has a gap in /readyz.
func (e *environment) relayReportsGap() bool {
	for _, h := range e.hosts {
		if _, body := h.relay.Get("/readyz?json"); strings.Contains(body, gapSourceJSON) {
			return true
		}
	}
	return false
}

// finishRun stops the writers and requires that cleanup empties the table, that no row
// is counted as undelivered, and that every record matches a committed event.
func (e *environment) finishRun() {
	e.logStep("stop the writers and wait for cleanup")
	e.load.stop()
	e.writeEvents() // only cleanup can remove these rows
	for deadline := time.Now().Add(rig.Patience); ; time.Sleep(pollInterval) {
		e.recoverFromGaps(e.waitUntilDeliveredOrGap(), 0)
		tableIDs := e.readTableIDs()
		undeliveredCount, exported := e.readUndeliveredRows()
		if len(tableIDs) == 0 && exported && undeliveredCount == 0 {
			break
		}
		if time.Now().After(deadline) {
			e.t.Fatalf("after %s, the table has %d rows, such as ids %v, and %s is %v (exported: %t); expected 0 for both",
				rig.Patience, len(tableIDs), tableIDs[:min(5, len(tableIDs))], undeliveredRowsMetric, undeliveredCount, exported)
		}
	}
	e.finishHosts()
	e.report.Tally, e.report.ExpiredCount = e.audit.Tally(), e.audit.ExpiredCount()
	if err := e.report.Tally.Err(); err != nil {
		e.t.Errorf("%v", err)
	}
}

// readUndeliveredRows returns the highest value that a relay exports.
func (e *environment) readUndeliveredRows() (rowCount float64, exported bool) {
	for _, h := range e.hosts {
		value, found := h.relay.LookupMetric(undeliveredRowsMetric)
		rowCount, exported = max(rowCount, value), exported || found
	}
	return rowCount, exported
}
