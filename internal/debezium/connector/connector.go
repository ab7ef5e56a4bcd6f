// Package connector reads the config of a Debezium connector, and of the Kafka
// Connect worker that ran it, into walpost's terms.
package connector

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/walpost/walpost/internal/debezium"
	"github.com/walpost/walpost/internal/fault"
)

// Source says where a config is.
type Source struct {
	// File holds the connector. Worker is optional, and overrides a KafkaConnect document in File.
	File, Worker string
	// Set holds KEY=VALUE overrides of connector or worker keys. An empty value removes the key.
	Set []string
	// Replaced names the keys that a flag stands in for. Their placeholders need not resolve.
	Replaced []string
	// SecretsDir holds Kubernetes secrets, mounted as NAME/KEY. Empty means DefaultSecretsDir.
	SecretsDir string
}

// DefaultSecretsDir is where ${secrets:...} placeholders are looked up.
const DefaultSecretsDir = "/etc/walpost/secrets"

// Connector is a config of which every key is honoured or harmless. Apply gives
// the part that config.Config has fields for.
type Connector struct {
	// Name is the connector's name, or its topic prefix if the file gives none.
	Name    string
	Capture Capture
	// Records is for debezium.NewBuilder.
	Records debezium.Options
	// Warnings name the keys that have no effect, or another than in Debezium.
	Warnings []string

	settings settings
}

// Capture is what to read from Postgres, and how.
type Capture struct {
	// Plugin is the plugin of Debezium's slot: "pgoutput", "decoderbufs" or a "wal2json" variant.
	Plugin string
	// Autocreate is "all_tables", "filtered", "no_tables" or "disabled".
	Autocreate string
	// DropSlotOnStop means that stopping Debezium destroys its slot.
	DropSlotOnStop bool
	// OnUpdate is "ignore", "warn", "error" (logged at that level) or "fatal".
	OnUpdate string
	// HeartbeatInterval is 0 for no heartbeats. HeartbeatQuery, if any, runs with each.
	HeartbeatInterval time.Duration
	HeartbeatQuery    string

	schemas, tables debezium.Filter
}

// Includes reports whether the connector captures the table.
func (c Capture) Includes(schema, table string) bool {
	return c.schemas.Admits([]byte(schema)) && c.tables.Admits([]byte(schema+"."+table))
}

// Load reads the files. Its error is a Usage fault that lists every key at fault.
func Load(src Source) (*Connector, error) {
	connector, worker, err := readSource(src)
	if err != nil {
		return nil, err
	}
	r := &reader{}
	keys := r.merge(connector, worker, src.Set)
	for _, key := range src.Replaced {
		delete(keys, key)
	}
	return r.read(keys, newProviders(worker, src.SecretsDir).resolve)
}

// FromKeys reads the keys that Portable returned, as held under debezium: in walpost.yaml.
func FromKeys(keys map[string]string) (*Connector, error) {
	keys = maps.Clone(keys)
	keys["connector.class"] = postgresConnector
	r := &reader{}
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		if rule := ruleFor(key); rule != nil && rule.verdict == connection {
			r.fail(key, "belongs outside debezium:, under walpost's own name for it")
			delete(keys, key)
		}
	}
	return r.read(keys, func(text string) (setting, error) { return literal(text), nil })
}

func (r *reader) read(keys map[string]string, resolve func(string) (setting, error)) (*Connector, error) {
	r.admit(keys, resolve)
	c := &Connector{Records: r.options(), Capture: r.capture()}
	c.Name = r.text("name", c.Records.TopicPrefix)
	r.login(resolve)
	r.checkConnection()
	r.warnUnread()
	if len(r.mistakes) > 0 {
		return nil, fault.New(fault.Usage, "this Debezium config cannot be run:\n%w", errors.Join(r.mistakes...)).
			Fix("change a key with --set KEY=VALUE, or remove it with --set KEY= ; docs/debezium-options.md lists them all")
	}
	if err := c.checkRecords(); err != nil {
		return nil, fmt.Errorf("this Debezium config cannot be run: %w", err)
	}
	c.settings, c.Warnings = r.settings, r.warnings
	return c, nil
}

// checkRecords finds what would fail on every record, whatever the table.
func (c *Connector) checkRecords() error {
	builder, err := debezium.NewBuilder(c.Records, nil)
	if err == nil && c.Capture.HeartbeatInterval > 0 {
		_, err = builder.Heartbeat(time.Now())
	}
	return err
}

func (r *reader) capture() Capture {
	c := Capture{
		Plugin:            r.word("plugin.name"),
		Autocreate:        r.word("publication.autocreate.mode"),
		DropSlotOnStop:    r.word("slot.drop.on.stop") == "true",
		OnUpdate:          r.choice(r.router+"table.op.invalid.behavior", "warn", "error", "fatal"),
		HeartbeatInterval: time.Duration(r.number("heartbeat.interval.ms", 0, 0)) * time.Millisecond,
		HeartbeatQuery:    r.text("heartbeat.action.query", ""),
		schemas:           r.filter("schema"),
		tables:            r.filter("table"),
	}
	if c.DropSlotOnStop {
		r.warn("slot.drop.on.stop", "makes Debezium destroy its slot when it stops; walpost never drops one")
	}
	if r.word("errors.tolerance") == "all" {
		r.warn("errors.tolerance", "makes Debezium drop a record that fails; walpost keeps it as a dead letter")
	}
	for _, op := range r.list("skipped.operations") {
		switch op {
		case "u":
			c.OnUpdate = "ignore"
		case "d", "t", "none":
		default:
			r.fail("skipped.operations", "may hold only u, d, t or none, since inserts are the events")
		}
	}
	return c
}
