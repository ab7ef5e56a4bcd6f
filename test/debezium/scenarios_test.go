package debezium_test

import "slices"

const (
	stringClass = "org.apache.kafka.connect.storage.StringConverter"
	jsonClass   = "org.apache.kafka.connect.json.JsonConverter"
	binaryClass = "io.debezium.converters.BinaryDataConverter"
	bytesClass  = "org.apache.kafka.connect.converters.ByteArrayConverter"

	stringKey   = "key.converter=" + stringClass
	stringValue = "value.converter=" + stringClass
	plainKey    = "key.converter=" + jsonClass + "\nkey.converter.schemas.enable=false"
	plainValue  = "value.converter=" + jsonClass + "\nvalue.converter.schemas.enable=false"
	expand      = ".table.expand.json.payload=true"
	tombstones  = ".route.tombstone.on.empty.payload=true"
	place       = ".table.fields.additional.placement="
	heartbeats  = "heartbeat.interval.ms=3000"
	decode      = "transforms=decode,outbox\n" +
		"transforms.decode.type=io.debezium.connector.postgresql.transforms.DecodeLogicalDecodingMessageContent"
)

// commonScenarios are the configs that public projects use.
var commonScenarios = []scenario{
	{name: "converters of the worker", sql: events(ordinary...)},
	{name: "string key and expanded JSON", config: []string{stringKey, plainValue, expand, place + "type:header:eventType"},
		sql: events(ordinary...)},
	{name: "JSON without schemas", config: []string{plainKey, plainValue, "tombstones.on.delete=false"},
		sql: events(ordinary...) + "UPDATE @@.outbox SET type = 'x'; DELETE FROM @@.outbox; TRUNCATE @@.outbox;" +
			"INSERT INTO @@.outbox VALUES (DEFAULT, '@@', 'k', 't', '{}')"},
	{name: "strings, with heartbeats", config: []string{stringKey, stringValue, heartbeats, "heartbeat.action.query=SELECT 1"},
		sql: events(ordinary...)},
	{name: "converter options without their class, and misspelt keys", sql: events(ordinary...), config: []string{
		"value.converter.schemas.enable=false", ".table.field.payload=type", "table.whitelist=nothing", "database.server.name=old",
		heartbeats, "heartbeat.topics.prefix=unused-beat"}},
	{name: "snake case columns", config: []string{
		stringKey, plainValue, expand, ".table.field.event.id=event_id", ".table.field.event.key=aggregate_id",
		".table.field.event.type=event_type", ".table.field.event.payload=Body", ".route.by.field=aggregate_type",
		".route.topic.replacement=${routedByValue}.events", ".table.field.event.timestamp=created_at",
		place + "event_type:header, created_at : HEADER : at"},
		columns: `event_id bigserial PRIMARY KEY, aggregate_type text, aggregate_id bigint, event_type text, "Body" json, created_at timestamp`,
		sql: `INSERT INTO @@.outbox VALUES (1, '@@', 7, 'a', '{"b": 1, "a": 2}', '2024-01-02 03:04:05.678901'),
			(2, '@@', NULL, NULL, NULL, NULL), (3, '@@', -1, '', '{}', '1970-01-01')`},
	{name: "envelope", config: []string{place + "type:envelope:eventType,aggregateid:envelope,id:header:again"}, sql: events(ordinary...)},
	{name: "envelope around expanded JSON", config: []string{expand, place + "type:envelope"},
		sql: events(slices.Concat(ordinary, ordinary[1:])...)},
	{name: "snapshot", snapshot: true, config: []string{expand, "publication.autocreate.mode=filtered"}, sql: events(ordinary...)},
	{name: "schema list", sql: events(ordinary...), config: []string{
		"schema.include.list=other,@@", `table.include.list=x{1\,2},CASE\d+\.OUT.*`, "publication.autocreate.mode=disabled",
		"skipped.operations=u,d,t", "slot.drop.on.stop=true"}},
	{name: "bytes with a delegate for heartbeats", columns: byteaColumns, sql: events(binary...), config: []string{
		plainKey, "value.converter=" + binaryClass, "value.converter.delegate.converter.type=" + jsonClass,
		"value.converter.delegate.converter.type.schemas.enable=false", heartbeats, "topic.heartbeat.prefix=beat"}},
	{name: "logical messages", deadLetters: true, config: []string{decode, expand, place + "type:header"},
		sql: `SELECT pg_logical_emit_message(true, 'other', '{}');` + messages(decoded...)},
	{name: "logical messages with nulls, in an envelope", deadLetters: true, sql: messages(decoded...), config: []string{
		decode, "transforms.decode.fields.null.include=true", place + "aggregatetype:envelope,type:header,extra:header", ".table.field.additional.missing=ignore"}},
}

// decoded has no good message after a refused one of its key, since walpost would hold that back.
var decoded = []string{
	`{"id":"1","aggregatetype":"@@","aggregateid":"k","type":"t","payload":{"a":1,"n":null,"l":[{"x":1.50}]}}`,
	`{"id":2,"aggregatetype":"@@","aggregateid":7,"type":true,"payload":"{\"a\": 1}","extra":{"s":"q\"\\","l":[1,null],"n":null}}`,
	`{"id":"3","aggregatetype":"@@","aggregateid":null,"type":"t","payload":"text"}`,
	`{"id":"4","aggregatetype":"@@","aggregateid":{"k":1},"type":"t","payload":null}`,
	`{"id":"5","aggregatetype":5,"aggregateid":"alone","type":"t","payload":"x"}`,
	`{"id":"6","aggregatetype":"@@","aggregateid":"k","payload":"x"}`, `[1]`, `text`, `{}`,
	`{"id":"7","aggregatetype":"@@","aggregateid":"é😀","type":["a","b"],"payload":[1,2]}`,
}

var routerScenarios = []scenario{
	{name: "regex with groups", sql: events(ordinary...),
		config: []string{`.route.topic.regex=(?<tag>\w+)-([A-Z])(.*)`, `.route.topic.replacement=$3x.${tag}\.$21$0`}},
	{name: "lazy regex", config: []string{`.route.topic.regex=(.+?)`, `.route.topic.replacement=x.$0.$1`}, sql: events(ordinary...)},
	{name: "one topic, no context headers", sql: events(ordinary...), config: []string{
		".route.topic.replacement=@@.all", "extended.headers.enabled=false", ".table.op.invalid.behavior=error",
		".tracing.span.context.field=type", ".tracing.operation.name=read", ".tracing.with.context.field.only=true",
		heartbeats, "topic.heartbeat.name=@@-beats"}},
	{name: "tombstones", columns: textColumns, config: []string{tombstones}, sql: events("", " \t", null, "\u00a0", "{}", "x")},
	{name: "tombstones in place of an envelope", columns: textColumns, config: []string{tombstones, expand, plainValue, place + "type:envelope"},
		sql: events("", " ", null, "{}", "x")},
	{name: "tombstones for bytes", columns: byteaColumns, config: []string{tombstones, "value.converter=" + bytesClass}, sql: events(binary...)},
	{name: "partition, version and millisecond timestamp", deadLetters: true, config: []string{
		place + "p:partition,type:envelope,absent:envelope,missing:header", ".table.field.additional.missing=ignore",
		".table.field.event.schema.version=v", ".table.field.event.timestamp=at"},
		columns: idColumn + "aggregatetype text DEFAULT '@@', aggregateid text, type text, payload text, " +
			"p int DEFAULT 1, v int DEFAULT 9, at timestamp(3) DEFAULT now()",
		sql: `INSERT INTO @@.outbox (aggregatetype, aggregateid, payload, p, v, at) VALUES ('@@-a', 'k', 'x', 0, 1, '2001-02-03 04:05:06.789'),
			('@@-b', 'k', 'x', 2, 1, NULL), ('@@-b', 'k', 'x', NULL, 2, NULL), ('@@-a', NULL, 'x', 1, NULL, NULL),
			(NULL, 'k', 'x', 1, 1, NULL), ('@@-a', 'k', 'x', 1, 1, NULL)`},
	{name: "confined by a predicate", sql: events(ordinary...), config: []string{
		"predicates=isOutbox", "predicates.isOutbox.type=org.apache.kafka.connect.transforms.predicates.TopicNameMatches",
		`predicates.isOutbox.pattern=@@\.@@\.outbox`, ".predicate=isOutbox", ".table.op.invalid.behavior=fatal"}},
	{name: "kept from tombstones by a predicate", sql: events(ordinary...), config: []string{
		"predicates=gone", "predicates.gone.type=org.apache.kafka.connect.transforms.predicates.RecordIsTombstone",
		".predicate=gone", ".negate=true"}},
	{name: "partitions under their own names", partitioned: true, sql: events(ordinary...),
		config: []string{`table.include.list=@@.outbox_\d`, place + "type:header"}},
	{name: "partitions under their root's name", partitioned: true, publish: "WITH (publish_via_partition_root)", sql: events(ordinary...),
		config: []string{"publish.via.partition.root=true", place + "type:envelope"}},
	{name: "defaults in place of NULL", columns: defaultColumns, sql: defaultRows, config: []string{placeAll(defaulted)}},
	{name: "defaults in a snapshot, with nulls kept", columns: defaultColumns, sql: defaultRows, snapshot: true, config: []string{
		placeAll(defaulted), "value.converter=" + jsonClass, "value.converter.replace.null.with.default=false"}},
}

// failingScenarios check that Debezium stops where walpost refuses a row or a config.
var failingScenarios = []scenario{
	{name: "stops on a message that is no object", config: []string{decode}, sql: messages(`text`, decoded[0]), stops: "Unable to parse"},
	{name: "stops on a NULL route", columns: idColumn + "aggregatetype text, aggregateid text, type text, payload text",
		sql: `INSERT INTO @@.outbox DEFAULT VALUES;` + events(`{}`), stops: "NullPointerException"},
	{name: "stops on an illegal topic", stops: "InvalidTopicException",
		sql: `INSERT INTO @@.outbox VALUES (DEFAULT, 'a b', 'k', 't', '{}');` + events(`{}`)},
	{name: "stops on a time before 1970", columns: standardColumns + ", at timestamp", stops: "imestamp",
		config: []string{".table.field.event.timestamp=at"},
		sql:    `INSERT INTO @@.outbox VALUES (DEFAULT, '@@', 'k', 't', '{}', '1969-12-31');` + events(`{}`)},
	{name: "fails on a missing column", config: []string{".table.field.event.key=aggregate_id"}, sql: events(`{}`),
		stops: "aggregate_id is not a valid field name", usage: `"aggregate_id", which does not exist`},
	{name: "fails on a missing placement", config: []string{place + "absent:header"}, sql: events(`{}`),
		stops: "absent is not a valid field name", usage: `"absent", which does not exist`},
	{name: "fails on a timestamptz", columns: standardColumns + ", at timestamptz DEFAULT now()", sql: events(`{}`),
		config: []string{".table.field.event.timestamp=at"}, stops: "not of type INT64", usage: "without time zone"},
	{name: "fails on a bigint partition", columns: standardColumns + ", p bigint DEFAULT 1", sql: events(`{}`),
		config: []string{place + "p:partition"}, stops: "not of type INT32", usage: "must be of type int32"},
	{name: "fails on text for ByteArrayConverter", config: []string{"value.converter=" + bytesClass}, sql: events(`{}`),
		stops: "Invalid schema type for ByteArrayConverter", usage: "no delegate"},
	{name: "fails on bytea for Debezium's ByteArrayConverter", columns: byteaColumns, sql: events(`{}`),
		config: []string{"value.converter=io.debezium.converters.ByteArrayConverter"}, stops: "requires a delegate", usage: "no delegate"},
}

func expansionScenarios() []scenario {
	const keepNulls, keepEmpty = ".table.json.payload.null.behavior=optional_bytes", ".table.json.payload.empty.array.behavior=optional_string"
	rows := func(seed uint64) string { return events(slices.Concat(awkward, randomPayloads(seed, false))...) }
	return []scenario{
		{name: "expansion with schemas", columns: textColumns, config: []string{expand}, sql: rows(1)},
		{name: "expansion without schemas", columns: textColumns, config: []string{expand, plainValue}, sql: rows(2)},
		{name: "expansion to a string", columns: textColumns, config: []string{expand, stringValue}, sql: rows(3)},
		{name: "expansion keeping nulls", columns: textColumns, config: []string{expand, keepNulls}, sql: rows(4)},
		{name: "expansion keeping empty arrays", columns: textColumns, config: []string{expand, keepEmpty}, sql: rows(5)},
		{name: "expansion keeping both, as a string in an envelope", columns: textColumns,
			config: []string{expand, keepNulls, keepEmpty, stringValue, place + "type:envelope"}, sql: rows(6)},
		{name: "expansion of jsonb in an envelope", config: []string{expand, place + "type:envelope"},
			sql: events(randomPayloads(7, true)...)},
		{name: "no expansion", columns: textColumns, config: []string{plainValue}, sql: rows(8)},
	}
}
