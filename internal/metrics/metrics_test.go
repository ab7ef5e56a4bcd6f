package metrics

import (
	"fmt"
	"log/slog"
	"math"
	"testing"
	"time"

	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/health"
	"github.com/walpost/walpost/internal/source"
	"github.com/walpost/walpost/replication"
)

// unconnected returns metrics that must not be scraped.
func unconnected(t testing.TB) *Metrics {
	conf := config.Default()
	db, err := replication.Open(conf.Postgres)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(db.Close)
	src := source.Source{Config: &conf, DB: db}
	return New(src, source.NewMonitor(src), "test", health.New(slog.New(slog.DiscardHandler)))
}

func TestTopicLabelsAreBounded(t *testing.T) {
	m := unconnected(t)
	for i := range 3 * mostTopics {
		m.Published(fmt.Sprint("topic", i), 1, 1)
	}
	if _, shared := m.byTopic[otherTopics]; !shared || len(m.byTopic) != mostTopics+1 {
		t.Errorf("%d labels, want %d and %s", len(m.byTopic), mostTopics, otherTopics)
	}
}

func TestAgesFollowTheServersClock(t *testing.T) {
	clock := newServerClock()
	for _, skew := range []time.Duration{-time.Hour, time.Hour, 0} {
		clock.set(time.Now().Add(skew))
		if age := clock.secondsSince(time.Now().Add(skew - 10*time.Minute)); math.Abs(age-600) > 60 {
			t.Errorf("with a skew of %s, ten minutes are %f seconds", skew, age)
		}
	}
}

func BenchmarkDelivered(b *testing.B) {
	m, committed := unconnected(b), time.Now()
	for b.Loop() {
		m.Delivered(committed)
	}
}
