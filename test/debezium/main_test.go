// Package debezium_test runs real Debezium and the walpost binary against the same
// databases and the same Kafka.
package debezium_test

import (
	"cmp"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

// All tests share one broker, which also has secured listeners, and one worker.
var (
	kafka   *rig.Kafka
	connect *rig.Connect
	ca      *rig.CA
)

const kafkaPassword = `s3cret "kafka"`

func TestMain(m *testing.M) {
	rig.Main(func(p *rig.Program) int {
		ca = rig.NewCA(p)
		kafka = rig.StartKafka(p, rig.KafkaOptions{
			Properties: map[string]string{"log.retention.ms": "-1"}, // some timestamps are old
			Security:   &rig.KafkaSecurity{CA: ca},
		})
		kafka.SetSCRAMPassword(p, "relay", kafkaPassword)
		connect = rig.StartConnect(p, kafka.Addr(), rig.ConnectOptions{})
		return m.Run()
	})
}

// setKeys applies KEY=VALUE lines. A key that starts with a dot is the router's, and
// an empty value removes it.
func setKeys(keys map[string]string, lines ...string) {
	for line := range strings.Lines(strings.Join(lines, "\n")) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		if strings.HasPrefix(key, ".") {
			key = "transforms.outbox" + key
		}
		if keys[key] = value; value == "" {
			delete(keys, key)
		}
	}
}

func connectorFile(t *testing.T, keys map[string]string) string {
	t.Helper()
	text, err := json.Marshal(keys)
	if err != nil {
		t.Fatal(err)
	}
	return save(t, filepath.Join(t.TempDir(), "connector.json"), string(text))
}

func save(t *testing.T, path, text string) string {
	t.Helper()
	err := os.MkdirAll(filepath.Dir(path), 0o700)
	if err == nil {
		err = os.WriteFile(path, []byte(text), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// site is a shop with a connector's config. Its commands get no address but from that
// config and the worker's file.
type site struct {
	*shop.Shop
	t    *testing.T
	keys map[string]string
}

// slot and publication are Debezium's default names.
const slot, publication = "debezium", "dbz_publication"

const siteColumns = `id text PRIMARY KEY, aggregate_type text, aggregate_id text, payload jsonb DEFAULT '{"n": 1.50}'`

// newSite makes the test parallel. In config, @@ stands for a name that no other test has.
func newSite(t *testing.T, config ...string) *site {
	t.Helper()
	return newSiteOn(t, rig.PostgresOptions{}, config...)
}

func newSiteOn(t *testing.T, opts rig.PostgresOptions, config ...string) *site {
	t.Helper()
	s := &site{Shop: shop.Bare(t, kafka, opts), t: t}
	s.URL, s.Brokers, s.keys = "", "", rig.DebeziumConfig(s.Postgres)
	s.Exec(`CREATE TABLE outbox (` + siteColumns + `)`)
	s.set("name=@@", "topic.prefix=@@", "table.include.list=public.outbox", stringKey, "poll.interval.ms=100", "transforms=outbox",
		".type=io.debezium.transforms.outbox.EventRouter", ".route.by.field=aggregate_type", ".table.field.event.key=aggregate_id")
	s.set(config...)
	return s
}

func (s *site) set(config ...string) {
	setKeys(s.keys, strings.ReplaceAll(strings.Join(config, "\n"), "@@", s.Aggregate))
}

// files returns "FILE --worker FILE" for the config as it is now, with some changes.
func (s *site) files(changes ...string) string {
	keys := maps.Clone(s.keys)
	setKeys(keys, changes...)
	return connectorFile(s.t, keys) + " --worker " + connect.WorkerFile
}

// flags returns those of a relay on the config.
func (s *site) flags(more ...string) []string {
	return append(strings.Fields("--debezium "+s.files()), more...)
}

// converted returns the config as walpost.yaml.
func (s *site) converted() string {
	return rig.MustRun(s.t, strings.Fields("debezium convert "+s.files())...)
}

// asDebeziumLeftIt makes the publication and the slot without the cost of a connector.
func (s *site) asDebeziumLeftIt() {
	s.Exec(`CREATE PUBLICATION ` + publication + ` FOR ALL TABLES`)
	s.Exec(`SELECT pg_create_logical_replication_slot($1, 'pgoutput')`, slot)
}

// startDebezium creates the connector, and waits until it streams.
func (s *site) startDebezium() {
	s.t.Helper()
	connect.Create(s.t, s.Aggregate, s.keys)
	s.t.Cleanup(func() { connect.Delete(s.t, s.Aggregate) })
	s.waitDebezium()
}

func (s *site) slot() string { return cmp.Or(s.keys["slot.name"], slot) }

func (s *site) waitDebezium() {
	s.t.Helper()
	rig.Eventually(s.t, "Debezium to stream from the slot", func() bool {
		return rig.Value[bool](s.Postgres, `SELECT EXISTS (SELECT FROM pg_replication_slots JOIN pg_stat_replication ON pid = active_pid
			WHERE slot_name = $1 AND application_name = 'Debezium Streaming' AND state IN ('catchup', 'streaming'))`, s.slot())
	})
}

// expect fails unless the topic holds exactly these events once the slot has confirmed everything.
func (s *site) expect(ids ...string) {
	s.t.Helper()
	s.WaitConfirmed(slot)
	shop.InOrder(s.t, kafka.Read(s.t, s.Topic), ids)
}

// query returns the rows of a query with one text column, joined by spaces.
func (s *site) query(sql string) string {
	return strings.Join(rig.Values[string](s.Postgres, sql), " ")
}

// footprint names the slots, publications and schema that a command could leave behind.
func (s *site) footprint() string {
	return s.query(`SELECT slot_name::text FROM pg_replication_slots UNION ALL SELECT pubname FROM pg_publication
		UNION ALL SELECT 'schema' FROM pg_namespace WHERE nspname = 'walpost' ORDER BY 1`)
}

func equal[V comparable](t *testing.T, what string, got, want V) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %v, want %v", what, got, want)
	}
}
