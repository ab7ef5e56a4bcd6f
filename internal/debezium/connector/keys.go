package connector

import (
	"slices"
	"strings"
)

type verdict uint8

const (
	// honoured keys are kept under debezium: when a config is converted.
	honoured verdict = iota
	// connection keys are honoured too, and become fields of config.Config.
	connection
	harmless
	refused
)

// rule is the verdict on some keys.
type rule struct {
	verdict verdict
	// keys are separated by spaces. One that ends in * is a prefix.
	keys string
	// values, if any, are all that the keys may hold, in lower case. The first is the default.
	values string
	// why explains a refusal.
	why string
}

const (
	postgresConnector = "io.debezium.connector.postgresql.PostgresConnector"
	hostCheck         = producer + "ssl.endpoint.identification.algorithm"
	versionKey        = "walpost.debezium.version"

	customCode  = "walpost cannot run Java classes"
	otherRecord = "walpost does not produce the records that this asks for"
)

// rules covers every key that Debezium and Connect know. The first match counts.
// Options below a transform, a predicate, a converter or a topic group depend on
// its class, so their readers judge them.
var rules = []rule{
	{verdict: harmless, keys: "key.converter.plugin.version value.converter.plugin.version header.converter.plugin.version"},
	{verdict: honoured, keys: "name connector.class topic.prefix database.server.name " + versionKey +
		" transforms transforms.* predicates predicates.*" +
		" key.converter key.converter.* value.converter value.converter.* header.converter header.converter.*" +
		" table.include.list table.exclude.list schema.include.list schema.exclude.list" +
		" message.prefix.include.list message.prefix.exclude.list skipped.operations" +
		" heartbeat.interval.ms heartbeat.action.query topic.heartbeat.prefix topic.heartbeat.name"},
	{verdict: honoured, keys: "extended.headers.enabled", values: "true false"},
	{verdict: honoured, keys: "slot.drop.on.stop", values: "false true"},
	{verdict: honoured, keys: "errors.tolerance", values: "none all"},
	{verdict: honoured, keys: "plugin.name",
		values: "decoderbufs pgoutput wal2json wal2json_rds wal2json_streaming wal2json_rds_streaming"},
	{verdict: honoured, keys: "publication.autocreate.mode", values: "all_tables filtered no_tables disabled"},
	{verdict: honoured, keys: "binary.handling.mode", values: "bytes base64 base64-url-safe hex"},
	{verdict: honoured, keys: "decimal.handling.mode", values: "precise double string"},
	{verdict: honoured, keys: "time.precision.mode",
		values: "adaptive adaptive_time_microseconds connect isostring microseconds nanoseconds"},

	{verdict: connection, keys: "database.hostname database.port database.user database.password database.dbname" +
		" database.sslrootcert database.sslcert database.sslkey database.sslpassword slot.name publication.name"},
	{verdict: connection, keys: "database.sslmode", values: "prefer disable allow require verify-ca verify-full"},
	{verdict: connection, keys: "snapshot.mode", values: "initial when_needed no_data never exported",
		why: "walpost sends the table's rows at most once, and always streams"},
	{verdict: connection, keys: "exactly.once.support", values: "requested required"},
	{verdict: connection, keys: "exactly.once.source.support", values: "disabled preparing enabled"},
	{verdict: connection, keys: "topic.creation.enable", values: "true false"},
	{verdict: connection, keys: "topic.creation.*"},
	{verdict: connection, keys: producer + "security.protocol", values: "plaintext ssl sasl_plaintext sasl_ssl"},
	{verdict: connection, keys: producer + "compression.type", values: "none gzip snappy lz4 zstd"},
	{verdict: connection, keys: under(producer, "bootstrap.servers client.id max.request.size sasl.mechanism sasl.jaas.config"+
		" sasl.oauthbearer.token.endpoint.url sasl.oauthbearer.client.credentials.client.id"+
		" sasl.oauthbearer.client.credentials.client.secret sasl.oauthbearer.scope ssl.endpoint.identification.algorithm"+
		" ssl.truststore.location ssl.truststore.password ssl.truststore.certificates ssl.keystore.location"+
		" ssl.keystore.password ssl.key.password ssl.keystore.key ssl.keystore.certificate.chain")},

	{verdict: harmless, keys: "slot.failover publish.via.partition.root", values: "false true"},
	{verdict: harmless, keys: "provide.transaction.metadata include.schema.comments", values: "false", why: otherRecord},
	{verdict: harmless, keys: "field.name.adjustment.mode schema.name.adjustment.mode", values: "none", why: otherRecord},
	{verdict: harmless, keys: "topic.delimiter", values: ".", why: otherRecord},
	{verdict: harmless, keys: "topic.naming.strategy", values: "io.debezium.schema.schematopicnamingstrategy", why: customCode},
	{verdict: harmless, keys: "flush.lsn.source", values: "true", why: "the slot is walpost's only checkpoint"},
	{verdict: harmless, keys: "lsn.flush.mode", values: "connector connector_and_driver", why: "the slot is walpost's only checkpoint"},
	{verdict: harmless, keys: producer + "partitioner.ignore.keys", values: "false", why: "walpost partitions by key"},
	{verdict: harmless, keys: "signal.enabled.channels", values: "source", why: "walpost takes no signals"},
	{verdict: harmless, keys: "signal.poll.interval.ms signal.emit.* signal.data.collection.validation.enabled"},

	{verdict: refused, keys: "converters post.processors database.sslfactory " +
		under(producer, "partitioner.class interceptor.classes ssl.engine.factory.class"), why: customCode},
	{verdict: refused, keys: "column.* datatype.propagate.source.type notification.enabled.channels", why: otherRecord},
	{verdict: refused, keys: "signal.*", why: "walpost takes no signals"},
	{verdict: refused, keys: "snapshot.select.statement.overrides* snapshot.include.collection.list snapshot.query.mode.custom.name",
		why: "walpost picks the rows to send first by backfill.where"},
	{verdict: refused, keys: "replica.identity.autoset.values database.initial.statements slot.stream.params",
		why: "walpost neither runs these statements nor passes these parameters"},

	{verdict: harmless, keys: "tasks.max tasks.max.enforce connector.plugin.version config.action.reload errors.*" +
		" transaction.* offsets.storage.topic offset.* max.batch.size max.queue.size max.queue.size.in.bytes poll.interval.ms" +
		" query.fetch.size snapshot.* incremental.snapshot.* legacy.snapshot.max.threads streaming.delay.ms" +
		" status.update.interval.ms slot.max.retries slot.retry.delay.ms lsn.flush.timeout.* xmin.fetch.interval.ms" +
		" retriable.restart.connector.wait.ms connection.validation.timeout.ms executor.shutdown.timeout.ms" +
		" tombstones.on.delete include.schema.changes message.key.columns skip.messages.without.change" +
		" unavailable.value.placeholder schema.refresh.mode schema.history.* table.ignore.builtin" +
		" hstore.handling.mode interval.handling.mode money.fraction.digits include.unknown.datatypes" +
		" event.processing.failure.handling.mode event.converting.failure.handling.mode sourceinfo.struct.maker" +
		" heartbeat.topics.prefix topic.cache.size topic.transaction notification.* openlineage.* guardrail.*" +
		" custom.metric.tags custom.sanitize.pattern statistics.metrics.enabled memory.management.* internal.*" +
		" database.history* database.server.id database.include.list database.exclude.list database.query.timeout.ms" +
		" database.shutdown.drain.timeout.ms table.filter.excluded.cache.size database.tcpKeepAlive " + producer + "* consumer.override.* admin.override.*"},
}

func under(prefix, keys string) string { return prefix + strings.ReplaceAll(keys, " ", " "+prefix) }

// ruleFor returns nil for a key that Debezium does not know.
func ruleFor(key string) *rule {
	for i := range rules {
		for pattern := range strings.FieldsSeq(rules[i].keys) {
			if prefix, open := strings.CutSuffix(pattern, "*"); key == pattern || open && strings.HasPrefix(key, prefix) {
				return &rules[i]
			}
		}
	}
	return nil
}

func knownKeys() (keys []string) {
	for _, rule := range rules {
		keys = slices.AppendSeq(keys, strings.FieldsSeq(rule.keys))
	}
	return keys
}
