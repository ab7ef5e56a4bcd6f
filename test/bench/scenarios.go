package main

import (
	"slices"
	"time"

	"github.com/walpost/walpost/test/bench/results"
	"github.com/walpost/walpost/test/rig"
)

// scenario files its figures under its name, or under its name, a slash and a part.
type scenario struct {
	name, group, about string
	run                func(*lab, rig.T)
	targets            []results.Target
	// distant scenarios need network namespaces.
	distant bool
}

var (
	usual   = workload{events: 300_000, size: 300, perTransaction: 1, topics: 1, shape: flat}
	million = usual.times(1_000_000)
	orders  = workload{events: 200_000, size: 300, perTransaction: 1, topics: 1, shape: order}
)

func (r race) scenario(group, about string, targets ...results.Target) scenario {
	return scenario{name: r.name, group: group, about: about, run: r.run, targets: targets, distant: r.link.roundTrip > 0}
}

func scenarios() []scenario {
	return slices.Concat(headlineScenarios(), shapeScenarios(), linkScenarios(), wideScenarios(), costScenarios(), deadLetterScenarios())
}

func headlineScenarios() []scenario {
	const group = "headline"
	batched := usual
	batched.perTransaction = 100
	var latencyTargets []results.Target
	for _, rate := range arrivalRates {
		name := latencyName("latency", rate)
		latencyTargets = append(latencyTargets, against(name, results.P50, debeziumTuned, "<=", 0.5), against(name, results.P99, debeziumTuned, "<=", 0.5), nearFloor(name))
	}
	return []scenario{
		race{name: "check", load: million, fromLaunch: true, contenders: []string{recvlogical, walpost}}.scenario(group,
			"1,000,000 events of 300 bytes, one a transaction, beside pg_recvlogical, timed from the launch",
			against("check", results.Rate, recvlogical, ">=", 2), smallMemory("check")),
		race{name: "drain-1", load: usual, contenders: []string{walpost, debeziumTuned, debeziumDefault, recvlogical, discard}}.scenario(group,
			"300-byte events, one a transaction",
			against("drain-1", results.Rate, debeziumTuned, ">=", 2), against("drain-1", results.Rate, recvlogical, ">=", 2.5),
			against("drain-1", results.Rate, discard, ">=", 0.9), against("drain-1", results.CPU, debeziumTuned, "<=", 0.1), smallMemory("drain-1")),
		race{name: "drain-100", load: batched, contenders: []string{walpost, debeziumTuned, debeziumDefault}}.scenario(group,
			"300-byte events, 100 a transaction",
			against("drain-100", results.Rate, debeziumTuned, ">=", 2), against("drain-100", results.CPU, debeziumTuned, "<=", 0.1), smallMemory("drain-100")),
		{name: "memory", group: group, about: "peak memory on backlogs of 100,000 and 1,000,000 events",
			run: atTwoSizes("memory", million, func(l *lab, t rig.T, name string, load workload) {
				race{name: name, load: load, contenders: []string{walpost}}.run(l, t)
			}),
			targets: []results.Target{smallMemory("memory/large"), growth("memory", results.Memory, "<=", 1.1)}},
		{name: "latency", group: group, about: "commit to consumer at 100, 1,000 and 5,000 events a second", run: runLatency, targets: latencyTargets},
		{name: "start", group: group, about: "launch to the first event at a consumer", run: runStart,
			targets: []results.Target{typical("start", results.FirstEvent, 200)}},
		{name: "idle", group: group, about: "CPU with nothing to do", run: runIdle,
			targets: []results.Target{typical("idle", results.IdleCPU, 0.5)}},
	}
}

func shapeScenarios() []scenario {
	const group = "shapes"
	duel := []string{walpost, debeziumTuned}
	ahead := func(r race, about string) scenario {
		r.contenders = duel
		return r.scenario(group, about, against(r.name, results.Rate, debeziumTuned, ">", 1), smallMemory(r.name))
	}
	sized := func(events, size int) workload {
		return workload{events: events, size: size, perTransaction: 1, topics: 1, shape: flat}
	}
	bytea, scattered, sparse := sized(200_000, 300), sized(200_000, 300), sized(50_000, 300)
	bytea.shape, scattered.topics, sparse.otherRows = binary, 500, 19
	return []scenario{
		ahead(race{name: "100B", load: sized(200_000, 100)}, "payloads of 100 bytes"),
		ahead(race{name: "4kB", load: sized(60_000, 4000)}, "payloads of 4 kB"),
		// Small batches keep the reader and the producer at work together, and the queue within the heap.
		ahead(race{name: "256kB", load: sized(1500, 256_000), tuning: settings{"max.batch.size": "32", "max.queue.size": "512", producer + "batch.size": "1000000"}},
			"payloads of 256 kB"),
		ahead(race{name: "bytea", load: bytea}, "300 bytes of bytea"),
		// The producer holds a whole batch's buffer for each partition, and looks each new topic up by itself.
		ahead(race{name: "topics", load: scattered, partitions: 1,
			tuning: settings{producer + "batch.size": "65536", producer + "linger.ms": "100", producer + "retry.backoff.ms": "1"}},
			"500 topics of one partition"),
		ahead(race{name: "sparse", load: sparse}, "the outbox is 5% of the WAL"),
		race{name: "hot", load: usual, partitions: 1, contenders: duel}.scenario(group, "every event goes to one partition",
			against("hot", results.Rate, debeziumTuned, ">=", 1)),
		race{name: "expand", load: orders, connector: expansion, encoded: true, contenders: duel}.scenario(group,
			"walpost runs Debezium's config, with JSON expansion and schemas", against("expand", results.Rate, debeziumTuned, ">=", 2)),
	}
}

func linkScenarios() []scenario {
	over := func(name string, l link, about string) scenario {
		return race{name: name, load: usual, link: l, contenders: []string{walpost, debeziumTuned, eager}}.scenario("links", about,
			against(name, results.Rate, debeziumTuned, ">=", 1), against(name, results.Rate, eager, ">=", 1))
	}
	return []scenario{
		over("tls", link{tls: true}, "drain-1 with TLS to Postgres and to Kafka"),
		over("rtt-0.2ms", link{roundTrip: 200 * time.Microsecond}, "drain-1 with 0.2 ms of round trip to both"),
		over("rtt-2ms", link{roundTrip: 2 * time.Millisecond}, "drain-1 with 2 ms of round trip to both"),
		over("rtt-8ms", link{roundTrip: 8 * time.Millisecond}, "drain-1 with 8 ms of round trip to both"),
		over("rtt-20ms", link{roundTrip: 20 * time.Millisecond}, "drain-1 with 20 ms of round trip to both"),
	}
}

// atTwoSizes runs something on a tenth of a workload, and then on all of it.
func atTwoSizes(name string, large workload, run job) func(*lab, rig.T) {
	return func(l *lab, t rig.T) {
		run(l, t, name+"/small", large.times(large.events/10))
		run(l, t, name+"/large", large)
	}
}

var chartBars = []results.Bar{
	{Contender: walpost, Colour: "#1f77b4"}, {Contender: debeziumTuned, Colour: "#e6801a"}, {Contender: debeziumDefault, Colour: "#f5c08a"},
	{Contender: recvlogical, Colour: "#999"}, {Contender: discard, Colour: "#ccc"}, {Contender: eager, Colour: "#ccc"},
	{Contender: floorStream, Colour: "#ccc"}, {Contender: floorProduce, Colour: "#ccc"},
}

func chartPanels() [][]results.Panel {
	drains := []string{"check", "drain-1", "drain-100"}
	for _, s := range slices.Concat(shapeScenarios(), linkScenarios()) {
		drains = append(drains, s.name)
	}
	var latencies []string
	for _, rate := range arrivalRates {
		latencies = append(latencies, latencyName("latency", rate))
	}
	return [][]results.Panel{{
		{Title: "Backlog drain, events a second (more is better)", Measure: results.Rate, Scenarios: drains},
	}, {
		{Title: "CPU for an event, µs (less is better)", Measure: results.CPU, Scenarios: []string{"drain-1"}},
		{Title: "Peak memory, MB", Measure: results.Memory, Scenarios: []string{"drain-1"}},
		{Title: "Commit to consumer, p50 in ms", Measure: results.P50, Scenarios: latencies},
		{Title: "Commit to consumer, p99 in ms", Measure: results.P99, Scenarios: latencies},
	}}
}
