package status

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/walpost/walpost/internal/metrics"
	"github.com/walpost/walpost/internal/source"
)

const (
	// relayTimeout allows for a relay that has to peek at the slot.
	relayTimeout = 5 * time.Second
	largestPage  = 4 << 20
)

// The relay is asked directly, whatever HTTP_PROXY says, and only at the given address.
var relayClient = &http.Client{
	Timeout: relayTimeout, Transport: &http.Transport{},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// askRelay returns nil unless a relay of this slot and database answers: the default
// address may well be another one's.
func askRelay(ctx context.Context, src source.Source) *Relay {
	relay := &Relay{Address: src.Config.Listen}
	var page map[string]*dto.MetricFamily
	err := relay.get(ctx, "/metrics", func(body io.Reader) (err error) {
		parser := expfmt.NewTextParser(model.UTF8Validation)
		page, err = parser.TextToMetricFamilies(body)
		return err
	})
	build := page["walpost_build_info"].GetMetric()
	if err != nil || len(build) == 0 ||
		label(build[0], "slot") != src.Config.Postgres.Slot || label(build[0], "database") != metrics.DatabaseLabel(src) {
		return nil
	}
	if relay.get(ctx, "/readyz?json", func(body io.Reader) error { return json.NewDecoder(body).Decode(&relay.Readiness) }) != nil {
		return nil
	}
	relay.Version = label(build[0], "version")
	relay.published = sum(page["walpost_events_published_total"])
	relay.PendingEvents = int64(sum(page["walpost_pending_events"]))
	relay.BackfillRows, relay.BackfillSent = int64(sum(page["walpost_backfill_rows"])), int64(sum(page["walpost_backfill_sent_rows"]))
	if lag := page["walpost_lag_seconds"]; lag != nil {
		relay.lagSeconds = new(sum(lag))
	}
	return relay
}

func (r *Relay) get(ctx context.Context, path string, read func(io.Reader) error) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+r.Address+path, nil)
	if err != nil {
		return err
	}
	response, err := relayClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	return read(io.LimitReader(response.Body, largestPage))
}

func label(metric *dto.Metric, name string) string {
	if i := slices.IndexFunc(metric.GetLabel(), func(l *dto.LabelPair) bool { return l.GetName() == name }); i >= 0 {
		return metric.GetLabel()[i].GetValue()
	}
	return ""
}

// sum adds up a gauge's or a counter's series.
func sum(family *dto.MetricFamily) (total float64) {
	for _, metric := range family.GetMetric() {
		total += metric.GetGauge().GetValue() + metric.GetCounter().GetValue()
	}
	return total
}
