package remedies

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/walpost/walpost/test/rig"
)

const (
	stringConverter = "org.apache.kafka.connect.storage.StringConverter"
	bytesConverter  = "org.apache.kafka.connect.converters.ByteArrayConverter"
)

// formatConnector returns a line for each key of a connector for the standard outbox, with
// separator between key and value. Each override is KEY=VALUE.
func formatConnector(indentation, separator string, overrides ...string) string {
	keys := map[string]string{
		"connector.class":                         "io.debezium.connector.postgresql.PostgresConnector",
		"plugin.name":                             "pgoutput",
		"topic.prefix":                            "shop",
		"table.include.list":                      "public.outbox",
		"key.converter":                           stringConverter,
		"value.converter":                         stringConverter,
		"transforms":                              "outbox",
		"transforms.outbox.type":                  "io.debezium.transforms.outbox.EventRouter",
		"transforms.outbox.route.by.field":        "aggregate_type",
		"transforms.outbox.table.field.event.key": "aggregate_id",
	}
	for _, override := range overrides {
		key, value, _ := strings.Cut(override, "=")
		if keys[key] = value; value == "" {
			delete(keys, key)
		}
	}
	var text strings.Builder
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		text.WriteString(indentation + key + separator + keys[key] + "\n")
	}
	return text.String()
}

// formatDebeziumConfig returns the debezium section of a walpost.yaml.
func formatDebeziumConfig(overrides ...string) string {
	return "debezium:\n" + formatConnector("  ", ": ", overrides...)
}

// withConnector returns a step that configures walpost with a debezium section.
func withConnector(overrides ...string) func(*scenario) {
	return withConfig(formatDebeziumConfig(overrides...))
}

// writeConnectorFile returns the path of a connector's .properties file.
func (s *scenario) writeConnectorFile(overrides ...string) string {
	return s.writeTempFile("connector.properties", formatConnector("", "=", overrides...))
}

// runConnectorFile makes the command a first start with a valid connector file and these flags.
func (s *scenario) runConnectorFile(flags string) {
	s.command = "run --new-slot --debezium " + s.writeConnectorFile() + " " + flags
}

func TestDebeziumConfigRemedies(t *testing.T) {
	const firstStart = "run --new-slot"
	predicate := []string{
		"predicates=isOutbox", "predicates.isOutbox.type=org.apache.kafka.connect.transforms.predicates.TopicNameMatches",
		"predicates.isOutbox.pattern=shop.public.outbox", "transforms.outbox.predicate=isOutbox",
	}
	runCases(t, []remedyCase{{
		name:    "publication.autocreate.mode disabled",
		provoke: withConnector("publication.autocreate.mode=disabled"),
		command: firstStart, cause: "publication.autocreate.mode is disabled", remedy: "correct publication.name, or create it",
	}, {
		name:    "table.include.list without a schema",
		provoke: withConnector("table.include.list=outbox"),
		command: firstStart, cause: "captures no table", remedy: "correct table.include.list",
		apply: withConnector(),
	}, {
		name:    "unknown column",
		provoke: withConnector("transforms.outbox.table.field.event.key=Aggregate_ID"),
		command: firstStart, cause: "can be sent under this Debezium config", remedy: "names are case-sensitive",
		apply: withConnector(),
	}, {
		name:    "generated column",
		provoke: inSequence(withSQL(`ALTER TABLE outbox DROP aggregate_id, ADD aggregate_id text GENERATED ALWAYS AS (left(id, 1)) STORED`), withConnector()),
		command: firstStart, cause: "which is generated", remedy: "name another column, or ",
		apply: withSQL(`ALTER TABLE outbox ALTER COLUMN aggregate_id DROP EXPRESSION`),
	}, {
		name:    "captured table outside the router's predicate",
		provoke: inSequence(withSQL(`CREATE TABLE orders (LIKE outbox)`), withConnector(append(predicate, "table.include.list=public.outbox,public.orders")...)),
		command: firstStart, cause: "the router's predicate leaves out", remedy: "take the table out of table.include.list",
		apply: withConnector(predicate...),
	}, {
		name:    "header.converter that rejects strings",
		provoke: withConnector("header.converter=" + bytesConverter),
		command: firstStart, cause: "cannot write the context headers", remedy: "remove header.converter",
		apply: withConnector(),
	}, {
		name: "heartbeat without a delegate converter",
		provoke: inSequence(withSQL(`ALTER TABLE outbox DROP payload, ADD payload bytea DEFAULT 'x'`),
			withConnector("value.converter=io.debezium.converters.BinaryDataConverter", "heartbeat.interval.ms=1000")),
		command: firstStart, cause: "no heartbeat can be sent", remedy: "give the converter a delegate.converter.type",
		apply: withConnector("value.converter=io.debezium.converters.BinaryDataConverter", "heartbeat.interval.ms=0"),
	}, {
		name: "failing heartbeat.action.query",
		provoke: func(s *scenario) {
			s.Config = formatDebeziumConfig("heartbeat.interval.ms=100", "heartbeat.action.query=TABLE missing")
			s.startRelay("--new-slot")
		},
		command: relayLog, cause: "heartbeat.action.query", remedy: "walpost does not need it",
		apply: withConnector("heartbeat.interval.ms=100"),
	}, {
		name:    "unsupported option",
		provoke: func(s *scenario) { s.command += " --debezium " + s.writeConnectorFile("snapshot.mode=always") },
		command: firstStart, cause: "this Debezium config cannot be run", remedy: "change a key with --set KEY=VALUE",
		apply: func(s *scenario) { s.command += " --set snapshot.mode=" },
	}, {
		name:    "file without a connector",
		provoke: func(s *scenario) { s.command += " --debezium " + s.writeTempFile("empty.properties", "# empty\n") },
		command: firstStart, cause: "holds no connector", remedy: "a worker's file goes with --worker",
		apply: func(s *scenario) { s.runConnectorFile("") },
	}, {
		name:    "file without worker settings",
		provoke: func(s *scenario) { s.runConnectorFile("--worker " + s.writeTempFile("empty.properties", "# empty\n")) },
		command: firstStart, cause: "holds no worker settings", remedy: "give --worker the worker's properties",
		apply: func(s *scenario) {
			s.runConnectorFile("--worker " + s.writeTempFile("worker.properties", "bootstrap.servers="+s.Brokers))
		},
	}, {
		name:    "malformed file",
		provoke: func(s *scenario) { s.command += " --debezium " + s.writeTempFile("connector.json", `{"name": `) },
		command: firstStart, cause: "connector.json", remedy: "give Connect's REST JSON",
		apply: func(s *scenario) { s.runConnectorFile("") },
	}, {
		name:    "two connectors",
		provoke: inSequence(withConnector(), func(s *scenario) { s.runConnectorFile("") }),
		command: firstStart, cause: "both --debezium and", remedy: "keep one of them",
		apply: withConfig(""),
	}, {
		name:    "--set without a connector",
		command: firstStart + " --set snapshot.mode=no_data", cause: "need a connector", remedy: "pass --debezium FILE",
		apply: func(s *scenario) { s.command += " --debezium " + s.writeConnectorFile() },
	}, {
		name:    "backfill.mode with backfill.where",
		provoke: withConfig(formatDebeziumConfig() + "backfill: {mode: all, where: 'true'}"),
		command: firstStart, cause: "backfill.where would be ignored", remedy: "remove one of them",
		apply: withConnector(),
	}, {
		name:    "convert without a file",
		command: "debezium convert", cause: "no connector is given", remedy: "Strimzi file after the command",
		apply: func(s *scenario) {
			result := s.runCommand(s.command + " " + s.writeConnectorFile())
			s.requireSuccess(result)
			s.Config, s.command = result.Stdout, firstStart
		},
	}, {
		name: "contracts",
		provoke: func(s *scenario) {
			s.Config = formatDebeziumConfig() + formatFileContract(s.writeTempFile("placed.json", "{}"))
		},
		command: firstStart, cause: "contracts cannot be applied", remedy: "remove contracts",
		apply: withConnector(),
	}})
}

// prepareTakeover creates the slot of a connector with another plugin, and makes the command
// a takeover to the slot that it returns.
func (s *scenario) prepareTakeover(overrides ...string) (newSlot string) {
	s.t.Helper()
	s.execSQL(`SELECT pg_create_logical_replication_slot('{slot}', 'test_decoding')`)
	s.Config = formatDebeziumConfig(overrides...)
	s.command = "debezium takeover --to " + s.slot + "_new"
	return s.slot + "_new"
}

// completeTakeover runs a takeover to newSlot while it advances the connector's slot, as a
// running Debezium does. It then makes the command a relay on newSlot.
func (s *scenario) completeTakeover(newSlot string) {
	s.t.Helper()
	s.command = "debezium takeover --to " + newSlot
	takeover := s.startCommand()
	rig.Eventually(s.t, "the takeover to end", func() bool {
		s.Exec(`SELECT pg_logical_emit_message(true, 'heartbeat', '')`)
		s.SkipBacklog(s.slot)
		return !takeover.Running()
	})
	s.requireSuccess(s.waitResult())
	s.command = "run --slot " + newSlot
}

// startPrintedRelay makes the command the `walpost run` that the remedy contains.
func (s *scenario) startPrintedRelay() {
	s.t.Helper()
	match := commandPattern.FindStringSubmatch(s.printed.remedy)
	if match == nil {
		s.t.Fatalf("remedy %q contains no walpost command", s.printed.remedy)
	}
	s.command = match[1]
}

func TestTakeoverRemedies(t *testing.T) {
	const takeover = "debezium takeover"
	completeWithOtherSlot := func(s *scenario) { s.completeTakeover(s.slot + "_other") }
	var blocker *rig.Tx
	var firstTakeover *rig.Process
	runCases(t, []remedyCase{{
		name: "dropped connector slot",
		provoke: func(s *scenario) {
			s.Config = formatDebeziumConfig()
			s.insertExpected("a1")
		},
		command: takeover, cause: "to take over from", remedy: "If Debezium dropped it on stopping",
		apply: (*scenario).startPrintedRelay,
	}, {
		name:    "invalidated connector slot",
		cluster: ownCluster("max_slot_wal_keep_size", "1MB"),
		provoke: func(s *scenario) {
			s.prepareTakeover()
			s.insertExpected("a1")
			rig.Eventually(s.t, "the slot to be invalidated", func() bool {
				s.Exec(`SELECT pg_logical_emit_message(true, 'filler', ''), pg_switch_wal()`)
				s.Exec(`CHECKPOINT`)
				return s.Slot(s.slot).WALStatus == "lost"
			})
			s.Set("max_slot_wal_keep_size", "-1")
		},
		command: takeover, cause: "so Debezium has missed events", remedy: "sends every row in the table again",
		apply: (*scenario).startPrintedRelay,
	}, {
		name: "--to names the connector's slot",
		provoke: func(s *scenario) {
			s.prepareTakeover()
			s.command = takeover + " --to " + s.slot
		},
		command: takeover, cause: "no takeover made it", remedy: "name the new slot with --to",
		apply: completeWithOtherSlot,
	}, {
		name: "new slot with a gap",
		provoke: func(s *scenario) {
			newSlot := s.prepareTakeover()
			s.Walpost(1, s.command+" --wait 1ms")
			s.Exec(`SELECT pg_drop_replication_slot($1)`, newSlot)
		},
		command: takeover, cause: "cannot be used again", remedy: "name another new slot with --to",
		apply: completeWithOtherSlot,
	}, {
		name:    "connector that captures every table",
		provoke: func(s *scenario) { s.prepareTakeover("table.include.list=") },
		command: takeover, cause: "captures every table", remedy: "first set table.include.list",
		apply: inSequence(func(s *scenario) { s.Config = formatDebeziumConfig() }, completeWithOtherSlot),
	}, {
		name:    "concurrent takeover",
		cluster: ownCluster(),
		provoke: func(s *scenario) {
			s.prepareTakeover()
			blocker = s.Begin()
			blocker.Exec(`SELECT pg_current_xact_id()`)
			firstTakeover = s.buildCommand(s.command + " --wait 1ms").Start(s.t)
			s.waitForCondition(`EXISTS (SELECT FROM pg_replication_slots WHERE temporary)`)
		},
		command: takeover, cause: "another process is creating slot", remedy: "let it finish, and run this again",
		apply: func(s *scenario) {
			blocker.Commit()
			firstTakeover.WaitExit()
			s.completeTakeover(s.slot + "_new")
		},
	}, {
		name: "new slot dropped during the wait",
		provoke: func(s *scenario) {
			newSlot := s.prepareTakeover()
			s.startCommand().WaitLog("Keep Debezium running")
			s.Exec(`SELECT pg_drop_replication_slot($1)`, newSlot)
			s.Insert("a1")
			s.SkipBacklog(s.slot)
		},
		command: takeover, cause: "was dropped or invalidated", remedy: "start again with another --to",
		apply: completeWithOtherSlot,
	}, {
		name: "connector slot dropped during the wait",
		provoke: func(s *scenario) {
			s.prepareTakeover()
			s.insertExpected("a1")
			s.startCommand().WaitLog("Keep Debezium running")
			s.execSQL(`SELECT pg_drop_replication_slot('{slot}')`)
		},
		command: takeover, cause: "may be in neither slot", remedy: "send the rows of that time again",
		apply: func(s *scenario) {
			s.command = "run --slot " + s.slot + "_new"
			s.startRelay("--slot", s.slot+"_new")
			s.runPrintedCommand("replay")
		},
	}})
}

// startComparison starts `walpost debezium compare` for one event, inserts the event with
// insertSQL, and has produce stand in for Debezium.
func (s *scenario) startComparison(flags, insertSQL string, produce func()) {
	s.t.Helper()
	s.Walpost(0, "init")
	s.command = "debezium compare --count 1 " + flags
	comparison := s.startCommand()
	comparison.WaitLog("waiting for events")
	s.Exec(insertSQL)
	produce()
}

// produceAsDebezium writes the record that a connector without context headers makes of an event.
func (s *scenario) produceAsDebezium(id, key string) {
	s.t.Helper()
	client, err := kgo.NewClient(kgo.SeedBrokers(s.Kafka.Addr()))
	s.requireNoError(err)
	defer client.Close()
	record := &kgo.Record{Topic: s.Topic, Key: []byte(key), Value: []byte("{}"), Headers: []kgo.RecordHeader{{Key: "id", Value: []byte(id)}}}
	s.requireNoError(client.ProduceSync(s.t.Context(), record).FirstErr())
}

func TestComparisonRemedies(t *testing.T) {
	const compare, noContextHeaders = "debezium compare", "extended.headers.enabled=false"
	createTopic := func(s *scenario) { s.Kafka.CreateTopic(s.t, s.Topic, 1) }
	compareEqualEvent := func(s *scenario) {
		s.startComparison("", s.InsertSQL("b1"), func() { s.produceAsDebezium("b1", "b") })
		s.requireSuccess(s.waitResult())
		s.command = "run --new-slot --backfill none"
	}
	runCases(t, []remedyCase{{
		name:    "--count 0",
		provoke: inSequence(createTopic, withConnector(noContextHeaders)),
		command: compare + " --count 0", cause: "must be above 0", remedy: "see `walpost debezium compare --help`",
		apply: inSequence((*scenario).applyPrintedRemedy, compareEqualEvent),
	}, {
		name:    "no events",
		provoke: inSequence(createTopic, withConnector(noContextHeaders), func(s *scenario) { s.Walpost(0, "init") }),
		command: compare + " --duration 100ms", cause: "no record was compared", remedy: "while the application writes events",
		apply: compareEqualEvent,
	}, {
		name: "config that differs from the connector's",
		provoke: inSequence(createTopic, withConnector(), func(s *scenario) {
			s.startComparison("", s.InsertSQL("a1"), func() { s.produceAsDebezium("a1", "a") })
		}),
		command: compare, cause: "would not send what Debezium sends", remedy: "the worker file that Debezium runs with",
		apply: inSequence(withConnector(noContextHeaders), compareEqualEvent),
	}, {
		name: "stopped connector",
		provoke: inSequence(createTopic, withConnector(noContextHeaders), func(s *scenario) {
			// The id is unique, because compare also looks for it in the topics of other cases.
			s.startComparison("--wait 100ms", s.InsertSQL(s.Aggregate), func() {})
		}),
		command: compare, cause: "were not found", remedy: "check that the connector is running",
		apply: compareEqualEvent,
	}, {
		name: "row without a route",
		provoke: inSequence(createTopic, withConnector(noContextHeaders), func(s *scenario) {
			s.startComparison("--wait 100ms", `INSERT INTO outbox (id, aggregate_id) VALUES ('a1', 'a')`, func() {})
		}),
		command: compare, cause: "would make dead letters", remedy: "correct the config or the rows",
		apply: inSequence(withSQL(`DELETE FROM outbox`), compareEqualEvent),
	}})
}
