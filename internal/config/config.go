// Package config reads and validates walpost.yaml.
package config

import (
	"cmp"
	"slices"
	"time"

	"github.com/walpost/walpost/internal/keystore"
)

// Config is everything that flags, variables and the file can set.
type Config struct {
	Postgres Postgres `yaml:"postgres,omitempty"`
	Kafka    Kafka    `yaml:"kafka,omitempty"`
	Source   Word     `yaml:"source,omitempty"`
	Delivery Word     `yaml:"delivery,omitempty"`
	Poll     Poll     `yaml:"poll,omitempty"`
	// Tables is empty for DefaultTable.
	Tables      []Table     `yaml:"tables,omitempty"`
	Messages    Messages    `yaml:"messages,omitempty"`
	Mapping     Mapping     `yaml:"mapping,omitempty"`
	Backfill    Backfill    `yaml:"backfill,omitempty"`
	DeadLetters DeadLetters `yaml:"dead_letters,omitempty"`
	Contracts   Contracts   `yaml:"contracts,omitempty"`
	Cleanup     Cleanup     `yaml:"cleanup,omitempty"`
	// Buffer bounds the bytes of all events held in memory.
	Buffer Size `yaml:"buffer,omitempty"`
	// MaxRate caps events a second; 0 is no cap.
	MaxRate         int           `yaml:"max_rate,omitempty"`
	ShutdownTimeout time.Duration `yaml:"shutdown_timeout,omitempty"`
	// StallTimeout is how long pending events may make no progress before the relay is unready.
	StallTimeout time.Duration `yaml:"stall_timeout,omitempty"`
	Listen       string        `yaml:"listen,omitempty"`
	Log          Log           `yaml:"log,omitempty"`
	// Debezium holds a connector's keys, which then pick the tables and shape the records.
	Debezium map[string]string `yaml:"debezium,omitempty"`
}

// DefaultTable is the outbox when none is named.
const DefaultTable = "public.outbox"

// Default returns the settings that apply when nothing is given.
func Default() Config {
	return Config{
		Postgres:        Postgres{Slot: "walpost", Timeout: 10 * time.Second},
		Kafka:           Kafka{ClientID: "walpost", Compression: "none", Timeout: 15 * time.Second, MaxRecordSize: 64 << 20, CheckpointTopic: "walpost.checkpoints"},
		Source:          SourceWAL,
		Delivery:        AtLeastOnce,
		Poll:            Poll{Interval: 100 * time.Millisecond, Batch: 2000},
		Backfill:        Backfill{Mode: BackfillAuto},
		DeadLetters:     DeadLetters{Mode: DeadLettersStore, Limit: 100_000},
		Buffer:          3 << 20,
		ShutdownTimeout: 20 * time.Second,
		StallTimeout:    time.Minute,
		Listen:          "127.0.0.1:9877",
		Log:             Log{Level: "info", Format: "auto"},
	}
}

// Where events come from, and how often each reaches a consumer.
const (
	SourceWAL   Word = "wal"
	SourcePoll  Word = "poll"
	AtLeastOnce Word = "at-least-once"
	ExactlyOnce Word = "exactly-once"
)

// Poll paces `source: poll`.
type Poll struct {
	// Interval is the pause after finding nothing to send.
	Interval time.Duration `yaml:"interval,omitempty"`
	Batch    int           `yaml:"batch,omitempty"`
	// Mark picks among several columns that look like a mark.
	Mark string `yaml:"mark,omitempty"`
}

// Postgres locates the database and the slot.
type Postgres struct {
	// URL is a libpq URL or keyword string; PG* variables fill in what it omits.
	URL          string `yaml:"url,omitempty"`
	Password     string `yaml:"password,omitempty"`
	PasswordFile string `yaml:"password_file,omitempty"`
	Slot         string `yaml:"slot,omitempty"`
	// Publication is the slot's name when empty; Validate fills it in.
	Publication string `yaml:"publication,omitempty"`
	// Timeout is the stream's wal_sender_timeout, and how long either end may be silent.
	Timeout time.Duration `yaml:"timeout,omitempty"`
	// Stores holds a client key in a format that the URL's sslkey cannot name.
	Stores keystore.Stores `yaml:"stores,omitempty"`
}

// Kafka locates the cluster and says how to produce.
type Kafka struct {
	Brokers     List   `yaml:"brokers,omitempty"`
	ClientID    string `yaml:"client_id,omitempty"`
	Compression Word   `yaml:"compression,omitempty"`
	// Timeout is how long a broker may take over one request.
	Timeout       time.Duration `yaml:"timeout,omitempty"`
	MaxRecordSize Size          `yaml:"max_record_size,omitempty"`
	// CreateTopics are tried in order for a missing topic.
	CreateTopics TopicRules `yaml:"create_topics,omitempty"`
	// TransactionalID and CheckpointTopic serve exactly-once delivery. An empty id is
	// made from the cluster's system id and the slot.
	TransactionalID string `yaml:"transactional_id,omitempty"`
	CheckpointTopic string `yaml:"checkpoint_topic,omitempty"`
	TLS             TLS    `yaml:"tls,omitempty"`
	SASL            SASL   `yaml:"sasl,omitempty"`
}

// TopicRule says how to create the topics that it matches.
type TopicRule struct {
	// Match and Except are regular expressions over the whole name. An empty Match matches all.
	Match  string `yaml:"match,omitempty"`
	Except string `yaml:"except,omitempty"`
	// Partitions and Replication are -1 for the broker's default.
	Partitions  int32             `yaml:"partitions,omitempty"`
	Replication int16             `yaml:"replication,omitempty"`
	Config      map[string]string `yaml:"config,omitempty"`
}

// TLS is on when Enabled or when any file is named.
type TLS struct {
	Enabled  bool   `yaml:"enabled,omitempty"`
	CAFile   string `yaml:"ca_file,omitempty"`
	CertFile string `yaml:"cert_file,omitempty"`
	KeyFile  string `yaml:"key_file,omitempty"`
	// Stores holds certificates in Java's formats.
	Stores keystore.Stores `yaml:"stores,omitempty"`
}

// SASL mechanisms.
const (
	SASLPlain    Word = "plain"
	SASLScram256 Word = "scram-sha-256"
	SASLScram512 Word = "scram-sha-512"
	SASLOAuth    Word = "oauthbearer"
)

// SASL is off when Mechanism is empty. With TokenURL, the username and password
// are the OAuth client's id and secret.
type SASL struct {
	Mechanism    Word   `yaml:"mechanism,omitempty"`
	Username     string `yaml:"username,omitempty"`
	Password     string `yaml:"password,omitempty"`
	PasswordFile string `yaml:"password_file,omitempty"`
	TokenFile    string `yaml:"token_file,omitempty"`
	TokenURL     string `yaml:"token_url,omitempty"`
	Scopes       List   `yaml:"scopes,omitempty"`
	// Extensions go with an OAuth token; some hosted clusters route by them.
	Extensions map[string]string `yaml:"extensions,omitempty"`
}

// Table is one outbox. In YAML a bare name stands for {name: ...}.
type Table struct {
	Name string `yaml:"name"`
	// Mapping replaces the top-level mapping for this table.
	Mapping *Mapping `yaml:"mapping,omitempty"`
}

// Messages turns on events from pg_logical_emit_message.
type Messages struct {
	Prefix string `yaml:"prefix,omitempty"`
}

// Mapping says how a row becomes a record, where the column names do not.
type Mapping struct {
	// Topic is a name with {column} placeholders.
	Topic   string  `yaml:"topic,omitempty"`
	Columns Columns `yaml:"columns,omitempty"`
	// Headers maps extra header names to columns.
	Headers map[string]string `yaml:"headers,omitempty"`
	// TimeZone is the zone of the times that have none, such as those of a timestamp column.
	TimeZone TimeZone `yaml:"time_zone,omitempty"`
	// Tombstones sends a NULL payload as null, which deletes the key on a compacted topic.
	Tombstones  bool        `yaml:"tombstones,omitempty"`
	CloudEvents CloudEvents `yaml:"cloudevents,omitempty"`
}

// Columns lists candidate columns for each part of a record. A nil list leaves
// the part to discovery, and an empty one turns it off.
type Columns struct {
	ID               List `yaml:"id,omitempty"`
	Payload          List `yaml:"payload,omitempty"`
	Topic            List `yaml:"topic,omitempty"`
	AggregateType    List `yaml:"aggregate_type,omitempty"`
	Key              List `yaml:"key,omitempty"`
	Type             List `yaml:"type,omitempty"`
	Time             List `yaml:"time,omitempty"`
	Headers          List `yaml:"headers,omitempty"`
	AggregateVersion List `yaml:"aggregate_version,omitempty"`
	SchemaVersion    List `yaml:"schema_version,omitempty"`
	Traceparent      List `yaml:"traceparent,omitempty"`
	Tracestate       List `yaml:"tracestate,omitempty"`
	Timestamp        List `yaml:"timestamp,omitempty"`
	Partition        List `yaml:"partition,omitempty"`
}

// Backfill modes.
const (
	BackfillAuto Word = "auto"
	BackfillAll  Word = "all"
	BackfillNone Word = "none"
)

// Backfill decides which rows already in the table are sent at the first start.
type Backfill struct {
	Mode Word `yaml:"mode,omitempty"`
	// Where is an SQL condition that picks the unsent rows, in mode auto.
	Where string `yaml:"where,omitempty"`
}

// Dead-letter modes.
const (
	DeadLettersStore Word = "store"
	DeadLettersHalt  Word = "halt"
)

// DeadLetters says what happens to an event that can never be delivered.
type DeadLetters struct {
	Mode Word `yaml:"mode,omitempty"`
	// Limit is how many dead and parked events may wait before the relay halts.
	Limit int `yaml:"limit,omitempty"`
}

// Log shapes the output on stderr.
type Log struct {
	Level  Word `yaml:"level,omitempty"`
	Format Word `yaml:"format,omitempty"`
}

// TransactionalID returns the id under which a relay of this cluster commits to Kafka.
func (c *Config) TransactionalID(systemID string) string {
	return cmp.Or(c.Kafka.TransactionalID, "walpost."+systemID+"."+c.Postgres.Slot)
}

// MappingOf returns the mapping that applies to t.
func (c *Config) MappingOf(t Table) Mapping {
	if t.Mapping != nil {
		return *t.Mapping
	}
	return c.Mapping
}

// SetTables replaces the tables by a comma-separated list. One that the file also
// names keeps its mapping.
func (c *Config) SetTables(list string) {
	var tables []Table
	for _, name := range SplitList(list) {
		table := Table{Name: name}
		if i := slices.IndexFunc(c.Tables, func(t Table) bool { return t.Name == name }); i >= 0 {
			table = c.Tables[i]
		}
		tables = append(tables, table)
	}
	c.Tables = tables
}
