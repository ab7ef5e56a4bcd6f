package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/walpost/walpost/test/bench/results"
	"github.com/walpost/walpost/test/rig"
)

var arrivalRates = []int{100, 1000, 5000}

func latencyName(scenario string, rate int) string { return fmt.Sprint(scenario, "/", rate) }

type arrival struct {
	n             int
	written, read time.Time
}

// inbox is where a consumer, on its own goroutine, puts each event as it reads it.
type inbox chan arrival

// newInbox has room for more events than a writer sends at a time, so reading never waits.
func newInbox() inbox { return make(inbox, 1<<18) }

func (in inbox) put(data []byte, read time.Time) {
	n, written := readStamp(data)
	in <- arrival{n, written, read}
}

func (h *heat) consumeTopic() inbox {
	client, err := kgo.NewClient(kgo.SeedBrokers(h.kafka().Addr()), kgo.ConsumeTopics(h.db.topicNames()...), kgo.DisableClientMetrics())
	must(h.t, err)
	h.t.Cleanup(client.Close)
	in := newInbox()
	go func() {
		for {
			fetches := client.PollFetches(context.Background())
			read := time.Now()
			if fetches.IsClientClosed() {
				return
			}
			fetches.EachRecord(func(r *kgo.Record) { in.put(r.Value, read) })
		}
	}()
	return in
}

func (h *heat) consumeSlot() inbox {
	conn, err := readJob{URL: h.url(), Slot: h.slot}.open()
	must(h.t, err)
	h.t.Cleanup(func() { _ = conn.Conn.Close() })
	in := newInbox()
	go func() {
		for insert, err := nextInsert(conn); err == nil; insert, err = nextInsert(conn) {
			in.put(insert, time.Now())
		}
	}()
	return in
}

// collect returns that many events by their number, each of which must arrive once.
func (in inbox) collect(t rig.T, events int) []arrival {
	arrivals, deadline := make([]arrival, events), time.After(rig.Patience/3)
	for count := range events {
		select {
		case a := <-in:
			if a.n < 0 || a.n >= events || !arrivals[a.n].read.IsZero() {
				t.Fatalf("event %d arrived twice, or was never written", a.n)
			}
			arrivals[a.n] = a
		case <-deadline:
			t.Fatalf("a consumer read %d of %d events", count, events)
		}
	}
	return arrivals
}

// flow is a contender between a writer and a consumer.
type flow struct {
	*heat
	job      writeJob
	in       inbox
	settings string
}

func (l *lab) latencyDebezium(contender string) debeziumSetup {
	return l.debeziumSetup(contender, link{}, l.latencyJVM, latencyTuning.with(l.latencyTuning))
}

func (h *heat) startFlow(contender string) *flow {
	f := &flow{heat: h, job: writeJob{URL: h.url()}}
	h.db.Exec("SELECT pg_create_logical_replication_slot($1, 'pgoutput')", h.slot)
	if contender == floorStream {
		f.in = h.consumeSlot()
		return f
	}
	f.in = h.consumeTopic()
	var r *runner
	switch contender {
	case floorProduce:
		f.job.Brokers, f.job.Topic = h.brokers(), h.db.topicNames()[0]
		return f
	case walpost, walpostPrevious:
		r = h.relay("")
	default:
		r = h.connector(h.latencyDebezium(contender), nil)
	}
	h.awaitSlot(r)
	f.settings = r.settings
	return f
}

// hold writes at a rate for a period, and returns what arrived. It sleeps meanwhile, so
// that no goroutine but the consumer's wakes for an event.
func (f *flow) hold(rate int, period time.Duration) []arrival {
	f.job.Rate, f.job.Events = rate, min(max(20, int(float64(rate)*period.Seconds())), cap(f.in))
	writer := f.play(role{Write: &f.job})
	time.Sleep(period)
	writer.awaitExit()
	return f.in.collect(f.t, f.job.Events)
}

func (f *flow) time(scenario, contender string, rate int) {
	period := f.scaledPeriod(f.window)
	arrivals := f.hold(rate, period+period/10)
	arrivals = arrivals[len(arrivals)/11:] // the writer's connection is new
	delays := make([]time.Duration, len(arrivals))
	for i, a := range arrivals {
		delays[i] = a.read.Sub(a.written)
	}
	slices.Sort(delays)
	percentile := func(p int) float64 { return milliseconds(delays[(len(delays)*p+99)/100-1]) }
	written := float64(len(arrivals)-1) / arrivals[len(arrivals)-1].written.Sub(arrivals[0].written).Seconds()
	f.record(latencyName(scenario, rate), contender, fmt.Sprintf("%d events/s for %s", rate, period), f.settings,
		figure{results.P50, percentile(50)}, figure{results.P99, percentile(99)}, figure{results.Rate, written})
}

// measureLatency warms the JVMs up, then times the contender at each arrival rate.
func (h *heat) measureLatency(scenario, contender string) {
	f, busiest := h.startFlow(contender), slices.Max(arrivalRates)
	// A drain leaves the paths of single events cold, so these JVMs count as new.
	jvm, period := "broker", brokerWarmUp
	if isDebezium(contender) {
		jvm, period = fmt.Sprint(h.latencyDebezium(contender).worker), h.warmUp/2
	}
	h.warm("latency of "+jvm, scenario, period, func(left time.Duration) time.Duration {
		f.hold(busiest, left)
		return left
	})
	f.hold(busiest, h.scaledPeriod(500*time.Millisecond))
	for _, rate := range arrivalRates {
		f.time(scenario, contender, rate)
	}
}

func runLatency(l *lab, t rig.T) {
	everyone := []string{walpost, debeziumTuned, debeziumDefault, floorStream, floorProduce}
	field := l.field(everyone, everyone)
	db := l.newDatabase(t, usual, "")
	for range l.runs {
		field = slices.DeleteFunc(field, func(contender string) bool {
			return !l.attempt("latency by "+contender, func(t rig.T) { l.newHeat(t, db, usualPartitions).measureLatency("latency", contender) })
		})
	}
}
