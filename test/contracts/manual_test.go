package contracts

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/IBM/sarama"
	"github.com/cloudevents/sdk-go/protocol/kafka_sarama/v2"
	"github.com/cloudevents/sdk-go/v2/binding"
	"github.com/cloudevents/sdk-go/v2/event"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

func TestViolationIsADeadLetterUntilTheSchemaIsCorrected(t *testing.T) {
	s, dir := initialised(t), t.TempDir()
	blocks := example(t, s, "contracts.md", "Validate against a file", dir)
	schema, insert, reason := blocks[0], blocks[2], blocks[3]
	write(t, dir, "order-placed.json", schema)
	s.Config = blocks[1]
	relay := s.Relay()
	s.Exec(insert)
	records := s.Delivered()
	equal(t, "the number of records", len(records), 1)
	equal(t, "the value", string(records[0].Value), `{"total": 19.90, "order_id": "1"}`)
	equal(t, "schema_version", rig.Header(records[0], "schema_version"), "1")
	s.Walpost(0, "dead-letters list", reason)
	s.Stop(relay)

	write(t, dir, "order-placed.json", strings.Replace(schema, `, "minimum": 0`, "", 1))
	s.Relay()
	s.Walpost(0, "dead-letters retry --all --yes")
	kafka.WaitRecords(t, 2, s.Topic)
}

func TestJSONBecomesAvroThatJavaReads(t *testing.T) {
	s, dir := initialised(t), t.TempDir()
	blocks := example(t, s, "contracts.md", "Encode JSON as Avro", dir)
	write(t, dir, "payment-taken.avsc", blocks[0])
	s.Config = blocks[1] + "\nmapping: {cloudevents: {source: /shop}}"
	s.Relay()
	s.Exec(blocks[2])
	records := s.Delivered()
	equal(t, "what Java reads", strings.Join(registry.ReadAvro(t, records), "\n"), blocks[3])
	equal(t, "schema_version", rig.Header(records[0], "schema_version"), "1")
	equal(t, "the content type", cloudEvent(t, records[0]).DataContentType(), "application/avro")
}

// cloudEvent reads a record with the SDK's own Kafka binding.
func cloudEvent(t *testing.T, record *kgo.Record) *event.Event {
	t.Helper()
	message := &sarama.ConsumerMessage{Topic: record.Topic, Value: record.Value}
	for _, h := range record.Headers {
		message.Headers = append(message.Headers, &sarama.RecordHeader{Key: []byte(h.Key), Value: h.Value})
	}
	e, err := binding.ToEvent(t.Context(), kafka_sarama.NewMessageFromConsumerMessage(message))
	must(t, err)
	must(t, e.Validate())
	for _, addedBySDK := range []string{"kafkatopic", "kafkapartition", "kafkaoffset"} {
		e.SetExtension(addedBySDK, nil)
	}
	return e
}

func canonical(t *testing.T, text []byte) string {
	t.Helper()
	var members map[string]json.RawMessage
	must(t, json.Unmarshal(text, &members))
	sorted, err := json.Marshal(members)
	must(t, err)
	return string(sorted)
}

func TestTheSDKReadsCloudEventsWithTheirTrace(t *testing.T) {
	s := initialised(t)
	blocks := example(t, s, "cloudevents.md", "CloudEvents", "")
	s.Config = blocks[0]
	s.Relay()
	s.Exec(blocks[1])
	s.Exec(example(t, s, "cloudevents.md", "Tracing", "")[0])
	const parent = "00-11111111111111111111111111111111-2222222222222222-00"
	s.Exec(`INSERT INTO outbox (aggregate_type, aggregate_id, event_type, traceparent, tracestate, headers)
		VALUES ($1, '42', 'OrderPaid', $2, 'shop=1', '{"traceparent": "loses", "ce_tenant": "north"}')`, s.Aggregate, parent)
	records := s.Delivered()
	equal(t, "the number of records", len(records), 2)

	first, err := cloudEvent(t, records[0]).MarshalJSON()
	must(t, err)
	equal(t, "the event", canonical(t, first), canonical(t, []byte(blocks[2])))
	shop.Mentions(t, blocks[1], `"traceparent": "`+rig.Header(records[0], "traceparent")+`"`)

	extensions, err := json.Marshal(cloudEvent(t, records[1]).Extensions())
	must(t, err)
	equal(t, "the extensions", string(extensions), `{"tenant":"north","traceparent":"`+parent+`","tracestate":"shop=1"}`)
	equal(t, "traceparent", rig.Header(records[1], "traceparent"), parent)
	equal(t, "tracestate", rig.Header(records[1], "tracestate"), "shop=1")
}

// Such a table does not keep the commit time, which is then the event's.
func TestVerifyAcceptsCloudEventsOfATableWithoutATime(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Exec(`ALTER TABLE outbox DROP created_at`)
	s.Config = "mapping: {cloudevents: {source: /shop}}"
	s.Relay()
	s.Insert("a1")
	equal(t, "the id", cloudEvent(t, s.Delivered()[0]).ID(), "a1")
	s.Walpost(0, "verify")
}
