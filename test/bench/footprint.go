package main

import (
	"time"

	"github.com/walpost/walpost/test/bench/results"
	"github.com/walpost/walpost/test/rig"
)

// repeat runs a scenario that walpost alone has, -runs times or until it fails.
func (l *lab) repeat(name string, run func(rig.T)) {
	if len(l.field([]string{walpost}, []string{walpost})) == 0 {
		return
	}
	for range l.runs {
		if !l.attempt(name, run) {
			return
		}
	}
}

// afterFirstStart returns a heat in a database of its own, where walpost has set up its
// slot and stopped. None of the workload is written yet.
func (l *lab) afterFirstStart(t rig.T, load workload) *heat {
	h := l.newHeat(t, l.newDatabase(t, load, ""), usualPartitions)
	h.startStreaming("").stop()
	return h
}

// startStreaming starts a relay and waits until it streams.
func (h *heat) startStreaming(config string) *runner {
	relay := h.relay(config)
	relay.process.WaitLog(`"streaming"`)
	return relay
}

// runStart times a restart, from the launch until a consumer has the event that was waiting.
func runStart(l *lab, _ rig.T) {
	l.repeat("start", func(t rig.T) {
		h := l.afterFirstStart(t, usual.times(1))
		in := h.consumeTopic()
		// The consumer has to be fetching already, and the broker to have served a producer.
		h.play(role{Write: &writeJob{Brokers: h.brokers(), Topic: h.db.topicNames()[0], Events: 20, Rate: 1000}}).awaitExit()
		in.collect(t, 20)
		h.db.fill()
		l.settle()
		relay := h.relay("")
		first := in.collect(t, 1)[0]
		relay.stop()
		l.record("start", walpost, h.db.String(), relay.settings, figure{results.FirstEvent, milliseconds(first.read.Sub(relay.launched))})
	})
}

// runIdle measures a relay that has delivered an event, and so is connected to both servers.
func runIdle(l *lab, _ rig.T) {
	period := l.scaledPeriod(10 * time.Second)
	l.repeat("idle", func(t rig.T) {
		h := l.afterFirstStart(t, usual.times(1))
		h.db.fill()
		relay := h.relay("")
		relay.await(1, h.inKafka, 0)
		time.Sleep(period / 10)
		start := relay.sample().Add(1)
		time.Sleep(period)
		relay.sample()
		relay.stop()
		elapsed, cpu := relay.since(start)
		l.record("idle", walpost, "idle for "+period.String(), relay.settings,
			figure{results.IdleCPU, 100 * cpu.Seconds() / elapsed.Seconds()}, figure{results.Memory, float64(relay.peakRSS()) / 1e6})
	})
}
