package remedies

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/walpost/walpost/test/rig"
)

// The remedies that need authentication, ACLs, a broker setting or three brokers are carried out in test/cluster.

const haltOnRefusal = "dead_letters: {mode: halt}\n"

func TestKafkaConnectionRemedies(t *testing.T) {
	var cutLink, silentLink *rig.Link
	runCases(t, []remedyCase{{
		name:    "broker is down",
		provoke: func(s *scenario) { cutLink = s.Link(); cutLink.Cut() },
		command: relayReadyz, cause: "cannot reach Kafka broker", remedy: "start the broker, or correct --kafka",
		apply: func(*scenario) { cutLink.Restore() },
	}, {
		name: "broker does not answer",
		provoke: func(s *scenario) {
			silentLink = s.Link()
			s.Config = "kafka: {timeout: 1m}"
			s.verifyDelivery()
			silentLink.BlackholeExisting()
			s.insertExpected("a1")
		},
		command: relayReadyz, cause: "does not answer", remedy: "check the broker, its in-sync replicas and the network",
		apply: func(*scenario) { silentLink.Restore() },
	}, {
		name: "produce quota",
		provoke: func(s *scenario) {
			limitProduceRate(s)
			s.createSlot()
			// The events need a request each. The first exceeds the quota's burst of 10 s by 15 s.
			insertSizedEvent(s, "a1", 500_000)
			insertSizedEvent(s, "a2", 500_000)
		},
		command: relayReadyz, cause: "exceeds a client quota", remedy: "raise or remove the quota (producer_byte_rate",
		apply: removeProduceQuota,
	}, {
		name:    "produce quota in check",
		provoke: limitProduceRate,
		command: "check", cause: "a quota limits walpost to 20000 bytes per second", remedy: "if events can arrive faster, ",
		apply: removeProduceQuota,
	}})
}

func limitProduceRate(s *scenario) {
	s.Config = "kafka: {client_id: " + s.Aggregate + "}"
	s.Kafka.SetProduceQuota(s.t, s.Aggregate, 20_000)
}

func removeProduceQuota(s *scenario) { s.Kafka.SetProduceQuota(s.t, s.Aggregate, 0) }

func insertSizedEvent(s *scenario, id string, payloadBytes int) {
	s.Exec(`INSERT INTO outbox (id, aggregate_type, aggregate_id, payload) VALUES ($1, $2, 'a', to_jsonb(repeat('x', $3)))`, id, s.Aggregate, payloadBytes)
	s.expectedIDs = append(s.expectedIDs, id)
}

func TestKafkaTopicRemedies(t *testing.T) {
	const createOnePartition = "kafka: {create_topics: {partitions: 1, replication: 1}}\n"
	runCases(t, []remedyCase{{
		name: "name collision",
		provoke: func(s *scenario) {
			createCollidingTopic(s)
			s.startRelay()
			s.insertExpected("a1")
		},
		command: relayReadyz, cause: "collides with existing topic", remedy: "or delete the other topic if it is unused",
		apply: deleteCollidingTopic,
	}, {
		name: "name collision under create_topics, with park",
		provoke: func(s *scenario) {
			s.Config = createOnePartition
			createCollidingTopic(s)
			s.startRelay()
			s.insertExpected("a1")
		},
		command: relayReadyz, cause: "collides with existing topic", remedy: "to let other topics flow meanwhile: walpost dead-letters park --topic",
		apply: func(s *scenario) {
			_, parkCommand, _ := strings.Cut(s.printed.remedy, "meanwhile: walpost ")
			s.Walpost(0, parkCommand)
			s.relay.WaitReady()
			deleteCollidingTopic(s)
			s.Walpost(0, "dead-letters retry --yes --topic "+s.Topic)
		},
	}, {
		name: "name collision in check",
		provoke: func(s *scenario) {
			createCollidingTopic(s)
			s.Config = "mapping: {topic: " + s.Topic + "}"
		},
		command: "check", cause: "collides with existing topic", remedy: "change the mapping's topic and restart",
		apply: func(s *scenario) {
			s.Topic += "-renamed"
			s.Config = "mapping: {topic: " + s.Topic + "}"
		},
	}, {
		name: "name collision of the checkpoint topic",
		provoke: func(s *scenario) {
			s.Kafka.CreateTopic(s.t, s.Aggregate+"_checkpoints", 1)
			useExactlyOnce(s, s.Aggregate+".checkpoints")
		},
		command: "check", cause: "collides with existing topic", remedy: "change kafka.checkpoint_topic and restart",
		apply: func(s *scenario) { useExactlyOnce(s, s.Aggregate+"-checkpoints") },
	}, {
		name: "invalid create_topics rule",
		provoke: func(s *scenario) {
			s.Config = "kafka: {create_topics: {partitions: 1, replication: 3}}"
			s.startRelay()
			s.insertExpected("a1")
		},
		command: relayReadyz, cause: "cannot be created", remedy: ", or correct kafka.create_topics and restart",
		apply: func(s *scenario) { restartWithConfig(s, createOnePartition) },
	}, {
		name: "time of sending is refused",
		provoke: func(s *scenario) {
			s.Kafka.CreateTopic(s.t, s.Topic, 1, "message.timestamp.before.max.ms=0")
			// Compressing the event takes more than the allowed 0 ms.
			s.Config = "kafka: {compression: gzip}"
			s.startRelay()
			insertSizedEvent(s, "a1", 5_000_000)
		},
		command: relayReadyz, cause: "refuses the time of sending", remedy: "synchronise the clocks of walpost's host and the brokers, or ",
		apply: func(s *scenario) { s.Kafka.AlterTopic(s.t, s.Topic, "message.timestamp.before.max.ms", "3600000") },
	}})
}

func createCollidingTopic(s *scenario) {
	s.Kafka.CreateTopic(s.t, strings.ReplaceAll(s.Topic, ".", "_"), 1)
}

func deleteCollidingTopic(s *scenario) {
	s.Kafka.DeleteTopic(s.t, strings.ReplaceAll(s.Topic, ".", "_"))
}

func useExactlyOnce(s *scenario, checkpointTopic string) {
	s.Config = fmt.Sprintf("delivery: exactly-once\nkafka: {transactional_id: %s, checkpoint_topic: %s}", s.Aggregate, checkpointTopic)
}

// restartWithConfig kills the relay, whose shutdown would wait for the stalled event.
func restartWithConfig(s *scenario, config string) {
	s.relay.Kill()
	s.Config = config
	s.startRelay()
}

func TestKafkaRefusalRemedies(t *testing.T) {
	provokeRecordLimit := func(s *scenario) {
		s.Config = haltOnRefusal + "kafka: {max_record_size: 10kB}"
		s.startRelay()
		insertSizedEvent(s, "a1", 20_000)
	}
	runCases(t, []remedyCase{{
		name: "event above max.message.bytes",
		provoke: func(s *scenario) {
			s.Kafka.CreateTopic(s.t, s.Topic, 1, "max.message.bytes=10000")
			s.Config = haltOnRefusal
			s.startRelay()
			insertSizedEvent(s, "a1", 20_000)
		},
		command: relayReadyz, cause: "bytes exceed max.message.bytes=10000", remedy: "raise max.message.bytes to at least ",
		apply: func(s *scenario) { s.Kafka.AlterTopic(s.t, s.Topic, "max.message.bytes", parsePrintedMinimum(s)) },
	}, {
		name: "event above kafka.max_record_size", provoke: provokeRecordLimit,
		command: relayReadyz, cause: "bytes exceed kafka.max_record_size=10000", remedy: "raise kafka.max_record_size to at least ",
		apply: func(s *scenario) {
			restartWithConfig(s, haltOnRefusal+"kafka: {max_record_size: "+parsePrintedMinimum(s)+"B}")
		},
	}, {
		name: "refused event as a dead letter", provoke: provokeRecordLimit,
		command: relayReadyz, cause: "halted at event", remedy: "let dead letters take it: see dead_letters in the config",
		apply: func(s *scenario) {
			s.expectedIDs = nil
			restartWithConfig(s, "kafka: {max_record_size: 10kB}")
		},
	}, {
		name: "timestamp out of range",
		provoke: func(s *scenario) {
			s.Kafka.CreateTopic(s.t, s.Topic, 1, "message.timestamp.before.max.ms=3600000")
			s.Exec(`ALTER TABLE outbox ADD placed_at timestamptz DEFAULT now() - interval '2 hours'`)
			s.Config = haltOnRefusal + "mapping: {columns: {timestamp: placed_at}}"
			s.startRelay()
			s.insertExpected("a1")
		},
		command: relayReadyz, cause: "out of range", remedy: "raise the topic's message.timestamp.before.max.ms",
		apply: func(s *scenario) { s.Kafka.AlterTopic(s.t, s.Topic, "message.timestamp.before.max.ms", "86400000") },
	}, {
		name: "no key on a compacted topic",
		provoke: func(s *scenario) {
			s.Kafka.CreateTopic(s.t, s.Topic, 1, "cleanup.policy=compact")
			s.Config = haltOnRefusal
			s.startRelay()
			s.Exec(`INSERT INTO outbox (id, aggregate_type) VALUES ('keyless', $1)`, s.Aggregate)
			s.expectedIDs = []string{"keyless"}
		},
		command: relayReadyz, cause: "without key", remedy: "one without a key needs cleanup.policy=delete",
		apply: func(s *scenario) { s.Kafka.AlterTopic(s.t, s.Topic, "cleanup.policy", "delete") },
	}, {
		name: "missing partition",
		provoke: func(s *scenario) {
			s.Kafka.CreateTopic(s.t, s.Topic, 1)
			s.Exec(`ALTER TABLE outbox ADD shard int DEFAULT 1`)
			s.Config = haltOnRefusal + "mapping: {columns: {partition: shard}}"
			s.startRelay()
			s.insertExpected("a1")
		},
		command: relayReadyz, cause: "names partition 1 of 1", remedy: "add partitions to the topic",
		apply: func(s *scenario) { s.Kafka.GrowTopic(s.t, s.Topic, 2) },
	}})
}

// parsePrintedMinimum returns the number that follows "at least" in the remedy.
func parsePrintedMinimum(s *scenario) string {
	return regexp.MustCompile(`at least (\d+)`).FindStringSubmatch(s.printed.remedy)[1]
}

func TestKafkaTransactionRemedies(t *testing.T) {
	var openProducer *kgo.Client
	runCases(t, []remedyCase{{
		name: "another producer has the transactional id",
		provoke: func(s *scenario) {
			useExactlyOnce(s, s.Aggregate+".checkpoints")
			s.verifyDelivery()
			s.WaitConfirmed(s.slot)
			if _, _, err := newTransactionalProducer(s).ProducerID(s.t.Context()); err != nil {
				s.t.Fatal(err)
			}
			s.insertExpected("a1")
		},
		command: relayLog, cause: "Kafka transaction", remedy: "nothing: the relay starts again from its checkpoint",
		apply: func(*scenario) {},
	}, {
		name: "open transaction hides records from verify",
		provoke: func(s *scenario) {
			s.Kafka.CreateTopic(s.t, s.Topic, 1)
			s.Config = "kafka: {timeout: 3s}"
			s.verifyDelivery()
			openProducer = newTransactionalProducer(s)
			if err := openProducer.BeginTransaction(); err != nil {
				s.t.Fatal(err)
			}
			if err := openProducer.ProduceSync(s.t.Context(), &kgo.Record{Topic: s.Topic}).FirstErr(); err != nil {
				s.t.Fatal(err)
			}
		},
		command: "verify", cause: "an open transaction hides partition 0", remedy: "try again when its producer has finished or timed out",
		apply: func(s *scenario) {
			if err := openProducer.EndTransaction(s.t.Context(), kgo.TryAbort); err != nil {
				s.t.Fatal(err)
			}
		},
	}})
}

func newTransactionalProducer(s *scenario) *kgo.Client {
	client, err := kgo.NewClient(kgo.SeedBrokers(s.Kafka.Addr()), kgo.DisableClientMetrics(), kgo.TransactionalID(s.Aggregate))
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(client.Close)
	return client
}
