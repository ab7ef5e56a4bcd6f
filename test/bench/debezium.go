package main

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/walpost/walpost/test/rig"
)

const (
	// defaultJVM is what Kafka's connect-standalone.sh passes.
	defaultJVM = "-Xms256m -Xmx2g -XX:+UseG1GC -XX:MaxGCPauseMillis=20 -XX:InitiatingHeapOccupancyPercent=35 " +
		"-XX:+ExplicitGCInvokesConcurrent -XX:MaxInlineLevel=15"
	// tunedJVM has no concurrent collector to share the cores with, and a young generation
	// that queued records seldom outlive.
	tunedJVM = "-Xms3g -Xmx3g -Xmn2g -XX:+UseParallelGC -XX:+AlwaysPreTouch -XX:+UseTransparentHugePages"

	producer = "producer.override."
	router   = "transforms.outbox."
)

var (
	// Idempotence keeps the order with five requests in flight, where Connect allows one.
	anyTuning = settings{
		"statistics.metrics.enabled":                       "false",
		producer + "enable.idempotence":                    "true",
		producer + "max.in.flight.requests.per.connection": "5",
	}
	// The poll interval is also how long the streaming thread sleeps when it finds nothing.
	throughputTuning = anyTuning.with(settings{
		"max.batch.size":               "4096",
		"max.queue.size":               "32768",
		"poll.interval.ms":             "20",
		producer + "linger.ms":         "20",
		producer + "batch.size":        "524288",
		producer + "max.request.size":  "8388608",
		producer + "buffer.memory":     "134217728",
		producer + "send.buffer.bytes": "-1",
	})
	// The queue hands records over only when a batch is full or the poll interval is up.
	latencyTuning = anyTuning.with(settings{
		"max.batch.size":       "1",
		"poll.interval.ms":     "1",
		producer + "linger.ms": "0",
	})

	expansion = settings{
		router + "table.expand.json.payload": "true",
		"key.converter":                      "org.apache.kafka.connect.json.JsonConverter",
		"key.converter.schemas.enable":       "true",
		"value.converter":                    "org.apache.kafka.connect.json.JsonConverter",
		"value.converter.schemas.enable":     "true",
	}
)

// workerKey is all that two connectors must agree on to share a JVM.
type workerKey struct {
	java, jvm      string
	tuned, distant bool
}

// debeziumSetup is a worker, and what its connector has beyond connectorConfig.
type debeziumSetup struct {
	worker workerKey
	keys   settings
}

func (l *lab) debeziumSetup(contender string, over link, jvm string, tuning settings) debeziumSetup {
	worker := workerKey{java: l.java, jvm: defaultJVM, distant: over.roundTrip > 0}
	if contender == debeziumDefault {
		return debeziumSetup{worker, settings{}}
	}
	worker.jvm, worker.tuned = jvm, true
	return debeziumSetup{worker, tuning}
}

func (h *heat) worker(key workerKey) *rig.Connect {
	if h.workers[key] == nil {
		h.workers[key] = rig.StartConnect(h.lasting(), h.kafka().Addr(), rig.ConnectOptions{
			Java: key.java, JVM: strings.Fields(key.jvm), Network: h.place(), Properties: map[string]string{
				"offset.flush.interval.ms":                "60000", // Connect's default, which the rig shortens
				"topic.tracking.enable":                   fmt.Sprint(!key.tuned),
				"connector.client.config.override.policy": "All",
			}})
	}
	return h.workers[key]
}

// connectorConfig makes Debezium write walpost's records, but for the position header.
func (h *heat) connectorConfig() settings {
	const asText = "org.apache.kafka.connect.storage.StringConverter"
	config := settings(rig.DebeziumConfig(h.db.Postgres)).with(settings{
		"name": h.slot, "topic.prefix": h.slot, "slot.name": h.slot, "database.sslmode": "disable",
		"publication.name": publication, "publication.autocreate.mode": "disabled",
		"table.include.list": "public.outbox", "snapshot.mode": "no_data", "extended.headers.enabled": "false",
		"key.converter": asText, "value.converter": asText, "transforms": "outbox",
		router + "type":                              "io.debezium.transforms.outbox.EventRouter",
		router + "route.by.field":                    "aggregate_type",
		router + "table.field.event.key":             "aggregate_id",
		router + "table.fields.additional.placement": "event_type:header:type,created_at:header:occurred_at",
		producer + "acks":                            "all",
		producer + "compression.type":                h.compression,
		producer + "bootstrap.servers":               h.brokers(),
	})
	if h.db.shape == binary {
		config["value.converter"] = "org.apache.kafka.connect.converters.ByteArrayConverter"
	}
	if h.link.tls {
		config["database.sslmode"], config["database.sslrootcert"] = "verify-full", h.ca().File
		config[producer+"security.protocol"] = "SSL"
		config[producer+"ssl.truststore.type"], config[producer+"ssl.truststore.location"] = "PEM", h.ca().File
	}
	return config
}

// connectorFile is for "walpost run --debezium".
func (h *heat) connectorFile(more settings) string {
	text, err := json.Marshal(h.connectorConfig().with(more))
	must(h.t, err)
	return tempFile(h.t, "connector.json", string(text))
}

// connector starts Debezium on the heat's slot.
func (h *heat) connector(setup debeziumSetup, more settings) *runner {
	worker, launched := h.worker(setup.worker), time.Now()
	worker.Create(h.t, h.slot, h.connectorConfig().with(more, setup.keys))
	h.t.Cleanup(func() { worker.Delete(h.t, h.slot) })
	before := worker.CPUTime()
	return &runner{
		t: h.t, launched: launched, settings: strings.TrimSpace(setup.worker.jvm + " " + setup.keys.String()),
		cpu: func() time.Duration { return worker.CPUTime() - before }, peakRSS: worker.PeakRSS,
		stop: func() { worker.Stop(h.t, h.slot) },
		check: func() {
			if status := worker.Status(h.t, h.slot); status.Task == "FAILED" {
				h.t.Fatalf("Debezium failed: %.3000s", status.Trace)
			}
		},
	}
}
