// Package contracts tests event contracts and CloudEvents on the built binary, with
// real Postgres, Apache Kafka and Apicurio Registry.
package contracts

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

var (
	kafka    *rig.Kafka
	registry *rig.Registry
)

func TestMain(m *testing.M) {
	rig.Main(func(p *rig.Program) int {
		kafka, registry = rig.StartKafka(p, rig.KafkaOptions{}), rig.StartRegistry(p)
		return m.Run()
	})
}

// initialised is a shop with the table of `walpost init`, which the manual uses.
func initialised(t *testing.T) *shop.Shop {
	s := shop.Bare(t, kafka, rig.PostgresOptions{})
	s.Walpost(0, "init")
	return s
}

// example returns the code blocks under one heading of the manual, changed only in
// what a test cannot share: the topic, the registry and the folder, which is dir.
func example(t *testing.T, s *shop.Shop, page, heading, dir string) (blocks []string) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("..", "..", "docs", page))
	must(t, err)
	_, section, _ := strings.Cut(string(text), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	own := strings.NewReplacer("'order'", "'"+s.Aggregate+"'", "http://localhost:8081", registry.URL(), "schemas/", dir+"/")
	for _, block := range regexp.MustCompile("(?s)```\\w+\n(.*?)\n```").FindAllStringSubmatch(section, -1) {
		blocks = append(blocks, own.Replace(block[1]))
	}
	return blocks
}

func write(t *testing.T, dir, name, text string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// withRegistry returns a config that has these entries of contracts.schemas.
func withRegistry(url string, entries ...string) string {
	return fmt.Sprintf("contracts:\n  registry: {url: %q, register: true, timeout: 1m}\n  schemas: [%s]\n", url, strings.Join(entries, ", "))
}

func register(t *testing.T, subject string, schema sr.Schema) byte {
	t.Helper()
	id, err := registry.RegisterSchema(t.Context(), subject, schema, -1, -1)
	must(t, err)
	return byte(id)
}

// insert commits an event whose key is its id's first letter.
func insert[Payload string | []byte](s *shop.Shop, id, eventType string, payload Payload) {
	s.Exec(`INSERT INTO outbox (id, aggregate_type, aggregate_id, event_type, payload) VALUES ($1, $2, $3, $4, $5)`,
		id, s.Aggregate, id[:1], eventType, payload)
}

// letters returns "id state: reason" of each unresolved letter, a line each.
func letters(s *shop.Shop) string {
	return strings.Join(rig.Values[string](s.Postgres, `
		SELECT format('%s %s: %s', encode(event_id, 'escape'), state, reason) FROM walpost.dead_letters WHERE resolved_at IS NULL ORDER BY id`), "\n")
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[V comparable](t *testing.T, what string, got, want V) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is\n%#v, want\n%#v", what, got, want)
	}
}
