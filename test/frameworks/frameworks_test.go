// Package frameworks runs the tables and mappings of docs/frameworks.md.
package frameworks

import (
	"maps"
	"strings"
	"testing"

	"github.com/walpost/walpost/test/manual"
	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

const pagePath = "../../docs/frameworks.md"

var kafka *rig.Kafka

func TestMain(m *testing.M) {
	rig.Main(func(p *rig.Program) int {
		kafka = rig.StartKafka(p, rig.KafkaOptions{})
		return m.Run()
	})
}

// framework is one section of the page. Its SQL may use the placeholders of fill.
type framework struct {
	heading string
	// before runs before the first start, and after once the relay streams.
	before, after string
	topic         string
	// want is all that the topic then holds, in order.
	want []record
}

type record struct {
	id, key, value string
	// headers are all but id, occurred_at and position.
	headers map[string]string
}

const occurredAt = "2026-03-01T10:20:30.123Z"

var fill = strings.NewReplacer(
	"{1}", "00000000-0000-4000-8000-000000000001", "{2}", "00000000-0000-4000-8000-000000000002",
	"{3}", "00000000-0000-4000-8000-000000000003", "{4}", "00000000-0000-4000-8000-000000000004",
	"{now}", occurredAt,
).Replace

func TestMappings(t *testing.T) {
	t.Parallel()
	if sections := len(manual.Open(t, pagePath).Blocks("yaml")); sections != len(frameworks) {
		t.Errorf("the page has %d mappings, and %d are tested", sections, len(frameworks))
	}
	for _, f := range frameworks {
		t.Run(f.heading, func(t *testing.T) {
			s := open(t, f.heading)
			s.Exec(fill(f.before))
			s.Relay()
			s.Exec(fill(f.after))
			expect(t, s, f.topic, f.want...)
		})
	}
}

func TestDjangoRoutesByDestinationWithoutAFixedTopic(t *testing.T) {
	s := open(t, "Django")
	s.Config = strings.Replace(s.Config, "  topic: django-events\n", "", 1)
	s.Relay()
	s.Exec(fill(`INSERT INTO published VALUES
		('{1}', NULL, '/topic/orders', '{}', '{now}', '{now}', 0, 1, '{}'), ('{2}', NULL, 'invoices', '{}', '{now}', '{now}', 0, 1, '{}')`))
	expect(t, s, "invoices", record{"{2}", "invoices", "{}", map[string]string{"destination": "invoices"}})
	s.Walpost(0, "dead-letters list", "/topic/orders")
}

func TestModulithsTriggerSendsOneListenersEvents(t *testing.T) {
	s := open(t, "Spring Modulith")
	s.Config = ""
	s.Walpost(0, "init")
	s.Exec(manual.Open(t, pagePath).Block("One listener's events", "sql"))
	s.Relay()
	s.Exec(fill(twoListeners))
	expect(t, s, "outbox.event.order", record{"{3}", "7", `{"orderId": 7}`, map[string]string{"type": modulithEvent}})
}

func open(t *testing.T, heading string) *shop.Shop {
	s := shop.Bare(t, kafka, rig.PostgresOptions{})
	page := manual.Open(t, pagePath)
	s.Exec(page.Block(heading, "sql"))
	s.Config = page.Block(heading, "yaml")
	return s
}

func expect(t *testing.T, s *shop.Shop, topic string, want ...record) {
	t.Helper()
	s.Topic = topic
	var ids []string
	wanted := map[string]record{}
	for _, w := range want {
		ids, wanted[fill(w.id)] = append(ids, fill(w.id)), w
	}
	records := s.Delivered()
	shop.InOrder(t, records, ids)
	for _, r := range records {
		got, w := rig.Headers(r), wanted[rig.Header(r, "id")]
		delete(got, "position")
		headers := map[string]string{"id": fill(w.id), "occurred_at": occurredAt}
		maps.Copy(headers, w.headers)
		if string(r.Key) != fill(w.key) || string(r.Value) != w.value || !maps.Equal(got, headers) {
			t.Errorf("got  %q %q %q\nwant %q %q %q", r.Key, r.Value, got, fill(w.key), w.value, headers)
		}
		if r.Key == nil && r.Partition != 0 {
			t.Errorf("%s has no key, but is on partition %d", w.id, r.Partition)
		}
	}
}
