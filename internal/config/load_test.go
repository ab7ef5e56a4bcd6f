package config

import (
	"reflect"
	"strings"
	"testing"
	"time"
)

const sample = `postgres:
  url: postgres://app@db/shop
  timeout: 30s
kafka:
  brokers: [a:9092, b:9092]
  compression: lz4
  create_topics: {partitions: 6, replication: 3}
tables: [outbox, {name: other, mapping: {topic: "x.{kind}"}}]
mapping:
  columns: {payload: body, key: []}
buffer: 4MB
`

func read(text string) (Config, error) {
	c := Default()
	if err := c.parse([]byte(text)); err != nil {
		return c, err
	}
	return c, c.Validate()
}

func TestFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	want, err := read(sample)
	if err != nil || want.Postgres.Timeout != 30*time.Second || want.Buffer != 4e6 || want.Tables[1].Mapping.Topic != "x.{kind}" ||
		want.Kafka.CreateTopics[0].Partitions != 6 || want.Mapping.Columns.Key == nil || want.Postgres.Publication != "walpost" {
		t.Fatalf("%+v, %v", want, err)
	}
	for name, text := range map[string]string{
		"CRLF and BOM":  "\ufeff" + strings.ReplaceAll(sample, "\n", "\r\n"),
		"blank lines":   "\n---\n" + strings.ReplaceAll(sample, "\n", "\n\n") + "---\n",
		"other case":    strings.NewReplacer("kafka", "Kafka", "lz4", "LZ4", "create_topics", "createTopics", "4MB", "4 mb").Replace(sample),
		"comma list":    strings.Replace(sample, "[a:9092, b:9092]", "a:9092, PLAINTEXT://b:9092,", 1),
		"quoted number": strings.Replace(sample, "partitions: 6", `partitions: "6"`, 1),
		"empty section": sample + "log:\n",
	} {
		if got, err := read(text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: %+v, %v", name, got, err)
		}
	}
}

func TestVariablesStayText(t *testing.T) {
	for _, value := range []string{"a: b # c", "null", "~", "007", "1e3", "true", "${RATE}", ""} {
		t.Setenv("SECRET", value)
		t.Setenv("RATE", "50")
		c, err := read("postgres:\n  password: ${SECRET}\nmax_rate: '${RATE}'\nmessages:\n  prefix: $${SECRET}")
		if err != nil || c.Postgres.Password != value || c.MaxRate != 50 || c.Messages.Prefix != "${SECRET}" {
			t.Errorf("%q became %q, rate %d: %v", value, c.Postgres.Password, c.MaxRate, err)
		}
	}
}

func TestMistakesNameTheirKeyAndTheFix(t *testing.T) {
	for text, want := range map[string]string{
		"kafak: {}":                             `did you mean "kafka"?`,
		"brokers: [a:1]":                        `did you mean "kafka.brokers"?`,
		"kafka.brokers: [a:1]":                  "Nest keys",
		"log: {colour: x}":                      "the keys here are level, format",
		"postgres: postgres://u:hunter2@db":     `postgres must hold keys, such as "url: ..."`,
		"postgres: {timeout: hunter2}":          "postgres.timeout must be a duration with a unit",
		"postgres: {password: *hunter2}":        "starts with *",
		"postgres: {password: !hunter2 }":       "postgres.password starts with ! or &",
		"postgres: {password: &hunter2 }":       "postgres.password starts with ! or &",
		"postgres:\n password: !hun{ter2":       "starts with ! and",
		"kafka: {tls: {enabled: <<}}":           "true or false",
		"shutdown_timeout: 30":                  "a duration with a unit",
		"log:\n\tlevel: info":                   "a tab",
		"max_rate: 1.5":                         "a whole number",
		"buffer: 8":                             "write a unit",
		"mapping:\n  topic: {kind}":             "quote it",
		"listen: a:1\nListen: b:2":              "given twice",
		"listen: ${WALPOST_TEST_UNSET}":         "is not set",
		"listen: a:1\n---\nbuffer: 1MB":         "second YAML document",
		"kafka: {brokers: [kafka]}":             `"kafka" is not HOST:PORT`,
		"kafka: {create_topics: {match: a}}":    "both partitions and replication",
		"kafka: {sasl: {password: hunter2}}":    "no mechanism",
		"kafka: {sasl: {mechanism: kerberos}}":  "choose one of",
		"kafka: {tls: {cert_file: client.pem}}": "cert_file and key_file together",
		"listen: &a [*a]":                       "a single value",
	} {
		_, err := read(text)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gave %v, want %q", text, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample)
	f.Add("tables: &t [{name: a, mapping: *t}]")
	f.Fuzz(func(t *testing.T, text string) {
		if c, err := read(text); err == nil && (c.Buffer <= 0 || c.Postgres.Publication == "") {
			t.Fatalf("accepted %+v", c)
		}
	})
}
