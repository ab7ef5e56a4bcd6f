// Package ops tests what the person on call relies on: metrics, alerts, status and check.
package ops

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/walpost/walpost/internal/status"
	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

const kafkaPassword = "kafka-s3cret"

var kafka *rig.Kafka

func TestMain(m *testing.M) {
	rig.Main(func(p *rig.Program) int {
		kafka = rig.StartKafka(p, rig.KafkaOptions{
			Links: 3, Security: &rig.KafkaSecurity{CA: rig.NewCA(p), Users: map[string]string{"relay": kafkaPassword, "auditor": kafkaPassword}},
		})
		return m.Run()
	})
}

func repoFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("..", "..", path))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func decode[V any](t *testing.T, text string) (value V) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	return value
}

// stopped returns a shop whose slot exists, and whose relay has gone.
func stopped(s *shop.Shop) *shop.Shop {
	s.Stop(s.Relay())
	return s
}

// statusOf asks a relay at listen; with "" there is none.
func statusOf(t *testing.T, s *shop.Shop, listen string) status.Report {
	t.Helper()
	if listen == "" {
		listen = rig.FreeAddr(t)
	}
	return decode[status.Report](t, s.Walpost(0, "status --json --listen "+listen))
}

func wantCause(t *testing.T, report status.Report, kind string, phrases ...string) {
	t.Helper()
	i := slices.IndexFunc(report.Causes, func(c status.Cause) bool { return c.Kind == kind })
	if i < 0 {
		t.Fatalf("no cause of kind %s in %+v", kind, report)
	}
	shop.Mentions(t, report.Causes[i].Cause+"\n"+report.Causes[i].Fix, phrases...)
}

func wantVerdict(t *testing.T, report status.Report, verdict status.Verdict) {
	t.Helper()
	if report.Verdict != verdict {
		t.Fatalf("the verdict is %s, want %s:\n%s", report.Verdict, verdict, &report)
	}
}
