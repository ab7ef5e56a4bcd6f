package ops

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"

	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

// captures returns the distinct first groups of a pattern that is matched by line, sorted.
func captures(text, pattern string) (found []string) {
	for _, match := range regexp.MustCompile(`(?m)`+pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	slices.Sort(found)
	return slices.Compact(found)
}

func promtool(t *testing.T, stdin string, args ...string) {
	t.Helper()
	cmd := exec.Command(rig.PrometheusBin(t, "promtool"), args...)
	cmd.Stdin = strings.NewReader(stdin)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("promtool %v: %v\n%s", args, err, output)
	}
}

func TestEveryAlertIsUnitTestedAndInTheRunbook(t *testing.T) {
	t.Parallel()
	promtool(t, "", "test", "rules", "../../deploy/prometheus/alerts_test.yml")
	rules := repoFile(t, "deploy/prometheus/alerts.yml")
	alerts := captures(rules, `- alert: (\w+)$`)
	for where, names := range map[string][]string{
		"the runbook":    captures(repoFile(t, "docs/runbook.md"), `^## (Walpost\w+)$`),
		"the unit tests": captures(repoFile(t, "deploy/prometheus/alerts_test.yml"), `- alertname: (\w+)$`),
	} {
		if !slices.Equal(names, alerts) {
			t.Errorf("in %s: %v, want %v", where, names, alerts)
		}
	}
	for _, alert := range alerts {
		shop.Mentions(t, rules, "docs/runbook.md#"+strings.ToLower(alert)+"\n")
	}
}

func TestTheManualListsExactlyTheMetricsServed(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{Settings: map[string]string{"max_slot_wal_keep_size": "1GB"}}).WithOutbox()
	s.Config = "cleanup: {retain: 1h}"
	relay := s.Relay()
	s.Insert("a1")
	s.Delivered()
	waitMetric(t, relay, "walpost_undelivered_rows", is(0))
	waitMetric(t, relay, "walpost_lag_seconds", is(0))
	_, healthy := relay.Get("/metrics")
	promtool(t, healthy, "check", "metrics")
	s.Exec(`ALTER PUBLICATION walpost DROP TABLE outbox`)
	waitMetric(t, relay, "walpost_gap", is(1), "kind=table_unpublished")
	_, broken := relay.Get("/metrics")

	served := captures(healthy+broken, `^# TYPE (walpost_\w+ \w+)$`)
	listed := captures(strings.ReplaceAll(repoFile(t, "docs/monitoring.md"), "` | ", " "), "^\\| `(walpost_\\w+ \\w+) ")
	if !slices.Equal(served, listed) {
		t.Errorf("served: %q\nlisted: %q", served, listed)
	}
	for _, name := range captures(repoFile(t, "deploy/prometheus/alerts.yml"), `(walpost_\w+)`) {
		shop.Mentions(t, healthy+broken, "# TYPE "+name+" ")
	}
}

func TestShippedConfigsAreValid(t *testing.T) {
	t.Parallel()
	configs := []string{repoFile(t, "deploy/package/walpost.yaml")}
	for manifest := yaml.NewDecoder(strings.NewReader(repoFile(t, "deploy/kubernetes/walpost.yaml"))); ; {
		var object struct{ Data map[string]string }
		if err := manifest.Decode(&object); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			t.Fatal(err)
		}
		if text, found := object.Data["walpost.yaml"]; found {
			configs = append(configs, text)
		}
	}
	if len(configs) != 2 {
		t.Fatal("the manifest has no config")
	}
	for _, text := range configs {
		path, conf := filepath.Join(t.TempDir(), "walpost.yaml"), config.Default()
		if err := errors.Join(os.WriteFile(path, []byte(text), 0o600), conf.Load(path), conf.Validate()); err != nil {
			t.Errorf("%v in:\n%s", err, text)
		}
	}
}
