package connector

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/debezium/connect"
	"github.com/walpost/walpost/internal/fault"
)

func write(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func sample(t testing.TB, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// source returns the sample connector and worker, with their secrets in place.
func source(t *testing.T, set ...string) Source {
	t.Setenv("DB_PASSWORD", "s3cret-db")
	dir := t.TempDir()
	write(t, filepath.Join(dir, "user", "password"), "s3cret-\"kafka\n")
	return Source{File: "testdata/wrapped.json", Worker: "testdata/worker.properties", SecretsDir: dir, Set: set}
}

func load(t *testing.T, src Source) (*Connector, config.Config) {
	t.Helper()
	c, err := Load(src)
	if err != nil {
		t.Fatal(err)
	}
	cfg := config.Default()
	c.Apply(&cfg)
	if err := cfg.Validate(); err != nil {
		t.Fatal(err)
	}
	return c, cfg
}

func TestEveryFormGivesTheSameConnector(t *testing.T) {
	src := source(t)
	want, cfg := load(t, src)
	wantSASL := config.SASL{Mechanism: config.SASLScram512, Username: "relay", PasswordFile: filepath.Join(src.SecretsDir, "user", "password")}
	if cfg.Postgres.URL != "host='db' port='5433' dbname='shop' user='app'" || cfg.Postgres.Password != "s3cret-db" ||
		cfg.Postgres.Slot != "debezium" || cfg.Kafka.Brokers[0] != "kafka:9092" || !cfg.Kafka.TLS.Enabled ||
		!reflect.DeepEqual(cfg.Kafka.SASL, wantSASL) || cfg.Backfill.Mode != config.BackfillAll || len(want.Warnings) > 0 ||
		!want.Capture.Includes("public", "OUTBOX_2") || want.Capture.Includes("other", "outbox") {
		t.Fatalf("got %+v with the warnings %q", cfg, want.Warnings)
	}

	var wrapped struct{ Config json.RawMessage }
	if err := json.Unmarshal([]byte(sample(t, "wrapped.json")), &wrapped); err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"wrapped": sample(t, "wrapped.json"), "bare": `{"name": "orders",` + string(wrapped.Config[1:]),
		"properties": sample(t, "connector.properties"), "strimzi": sample(t, "strimzi.yaml"),
	} {
		utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
		for saved, text := range map[string]string{
			"plain": text, "Windows": "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"), "CR": strings.ReplaceAll(text, "\n", "\r"), "UTF-16": utf16,
		} {
			t.Run(name+" "+saved, func(t *testing.T) {
				src := src
				if src.File = write(t, filepath.Join(t.TempDir(), "connector"), text); name == "strimzi" {
					src.Worker = ""
				}
				got, gotConfig := load(t, src)
				if got.Name != "orders" || !reflect.DeepEqual(gotConfig, cfg) ||
					!reflect.DeepEqual(got.Records, want.Records) || !reflect.DeepEqual(got.Capture, want.Capture) {
					t.Errorf("got %+v and %+v", got, gotConfig)
				}
			})
		}
	}
}

func TestAllRefusalsComeTogetherByName(t *testing.T) {
	set := []string{
		"column.exclude.list=a", "snapshot.mode=always", "exactly.once.support=always", "lsn.flush.mode=manual",
		"value.converter=io.confluent.connect.avro.AvroConverter", "database.user=${env:WALPOST_UNSET}", "database.dbname=${vault:a:b}",
		"transforms.outbox.route.topic.regex=(?=a)", "transforms.outbox.table.fields.additional.placement=a:nowhere",
		"skipped.operations=c", "heartbeat.interval.ms=soon", "table.exclude.list=x", "producer.override.partitioner.class=Mine",
		"producer.override.sasl.mechanism=GSSAPI", "transforms.mask.type=MaskField", "signal.data.collection=s",
	}
	_, err := Load(source(t, append(set, "transforms=outbox,mask")...))
	if fault.KindOf(err) != fault.Usage || fault.RemedyOf(err) == "" || strings.Contains(err.Error(), "s3cret") {
		t.Fatalf("got %v", err)
	}
	for _, pair := range set {
		if key, _, _ := strings.Cut(pair, "="); !strings.Contains(err.Error(), "\n"+key+": ") {
			t.Errorf("%s is not named in:\n%v", key, err)
		}
	}
}

func TestAFileThatCannotBeReadIsNamedWithItsLine(t *testing.T) {
	wrapped := sample(t, "wrapped.json")
	for text, want := range map[string]string{
		"// production\n" + wrapped:                       "line 1: invalid JSON",
		"```json\n" + wrapped + "```\n":                   "line 1: invalid JSON",
		strings.Replace(wrapped, `"source"`, `s3cret`, 1): "line 21: invalid JSON",
		"kind: KafkaConnector\nspec:\n  config: s3cret\n": "line 3",
		"# nothing\n": "holds no",
	} {
		connector, worker := source(t), source(t)
		connector.File = write(t, filepath.Join(t.TempDir(), "file"), text)
		worker.Worker = connector.File
		for _, src := range []Source{connector, worker} {
			_, err := Load(src)
			if fault.KindOf(err) != fault.Usage || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), connector.File) ||
				strings.Contains(err.Error(), "s3cret") {
				t.Errorf("got %v, want %q", err, want)
			}
		}
	}
}

func TestAMissingConverterIsNotGuessed(t *testing.T) {
	src := source(t)
	src.Worker = ""
	if _, err := Load(src); err == nil || !strings.Contains(err.Error(), "--set key.converter=") || !strings.Contains(err.Error(), "--worker") {
		t.Errorf("got %v", err)
	}
}

func TestAConnectorsConverterInheritsNothing(t *testing.T) {
	c, _ := load(t, source(t, "value.converter=JsonConverter"))
	if c.Records.Value != (connect.Converter{Format: connect.JSON, Schemas: true}) {
		t.Errorf("got %+v", c.Records.Value)
	}
}

func TestUnknownKeysWarn(t *testing.T) {
	c, _ := load(t, source(t, "slot.nam=x", "transforms.outbox.table.field.payload=body"))
	got := strings.Join(c.Warnings, "\n")
	if !strings.Contains(got, "did you mean slot.name?") || !strings.Contains(got, "table.field.payload is unknown") || c.Records.Router.Payload != "payload" {
		t.Errorf("got %q", got)
	}
}

func TestExactlyOnceCarriesOver(t *testing.T) {
	for set, want := range map[string]config.Word{
		"exactly.once.support=required": config.ExactlyOnce, "exactly.once.source.support=enabled": config.ExactlyOnce,
		"exactly.once.support=requested": config.AtLeastOnce, "exactly.once.source.support=preparing": config.AtLeastOnce,
	} {
		c, cfg := load(t, source(t, set))
		if once := want == config.ExactlyOnce; cfg.Delivery != want || (c.Portable().Config.Delivery == want) != once || (len(c.Warnings) == 1) != once {
			t.Errorf("%s: got %s and the warnings %q", set, cfg.Delivery, c.Warnings)
		}
	}
}

func TestTheVersionPicksTheHeaders(t *testing.T) {
	for version, want := range map[string][2]bool{"2.7.4.Final": {false, false}, "3.2": {true, false}, "3.10": {true, true}} {
		c, _ := load(t, source(t, versionKey+"="+version))
		if got := [2]bool{c.Records.ContextHeaders, c.Records.RunIDHeader}; got != want {
			t.Errorf("%s: got %v", version, got)
		}
	}
}

func TestTopicGroupsInheritFromTheDefault(t *testing.T) {
	_, cfg := load(t, source(t, "topic.creation.default.partitions=6", "topic.creation.default.replication.factor=-1",
		"topic.creation.default.retention.ms=5", "topic.creation.groups=big", "topic.creation.big.include=a.*,b{1,2}",
		"topic.creation.big.partitions=12", "topic.creation.big.cleanup.policy=compact"))
	want := config.TopicRules{
		{Match: "(?:a.*)|(?:b{1,2})", Partitions: 12, Replication: -1, Config: map[string]string{"retention.ms": "5", "cleanup.policy": "compact"}},
		{Partitions: 6, Replication: -1, Config: map[string]string{"retention.ms": "5"}},
	}
	if !reflect.DeepEqual(cfg.Kafka.CreateTopics, want) {
		t.Errorf("got %+v", cfg.Kafka.CreateTopics)
	}
}

func TestAPortableConnectorHoldsNoSecretAndMeansTheSame(t *testing.T) {
	secrets := write(t, filepath.Join(t.TempDir(), "secrets.properties"), "store=s3cret-store\nhost=db2")
	c, want := load(t, source(t, "ssl.truststore.location=/trust.jks", "ssl.truststore.password=${file:"+secrets+":store}",
		"database.hostname=${file:"+secrets+":host}", `sasl.jaas.config=Module required username=u password='s3cret-\'jaas';`))
	p := c.Portable()
	if want.Kafka.TLS.Stores.TrustPassword != "s3cret-store" || want.Kafka.SASL.Password != "s3cret-'jaas" ||
		strings.Contains(fmt.Sprint(p), "s3cret") || len(p.Needs) != 2 || p.Config.Postgres.Password != "${DB_PASSWORD}" {
		t.Fatalf("got %+v", p)
	}

	text, err := p.YAML()
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("KAFKA_PASSWORD", want.Kafka.SASL.Password)
	t.Setenv("KAFKA_TRUSTSTORE_PASSWORD", "s3cret-store")
	got := config.Default()
	if err := got.Load(write(t, filepath.Join(t.TempDir(), "walpost.yaml"), text)); err != nil {
		t.Fatal(err)
	}
	again, err := FromKeys(got.Debezium)
	if got.Debezium = nil; err != nil || !reflect.DeepEqual(got, want) ||
		!reflect.DeepEqual(again.Records, c.Records) || !reflect.DeepEqual(again.Capture, c.Capture) {
		t.Errorf("got %v from:\n%s", err, text)
	}
}

func TestTheManualListsEveryKey(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/debezium-options.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, key := range knownKeys() {
		if !strings.Contains(string(manual), "`"+key+"`") && !strings.Contains(string(manual), "`"+strings.TrimPrefix(key, producer)+"`") {
			t.Errorf("%s is missing", key)
		}
	}
}

func TestAPortableConnectorKeepsALongValueOnOneLine(t *testing.T) {
	var p Portable
	p.Config.Postgres.URL = "host=db" + strings.Repeat(" key=value", 20)
	if text, err := p.YAML(); err != nil || !strings.Contains(text, "url: "+p.Config.Postgres.URL+"\n") {
		t.Fatalf("got %s and %v", text, err)
	}
}
