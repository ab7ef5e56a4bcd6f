package remedies

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

// withSQL returns a step that executes sql as the superuser. It replaces {name} with the
// name of the case's database and role, and {slot} with that of its slot and publication.
func withSQL(sql string) func(*scenario) {
	return func(s *scenario) { s.execSQL(sql) }
}

// withConfig returns a step that replaces the config file and stops the relay, if any.
func withConfig(config string) func(*scenario) {
	return func(s *scenario) { s.replaceConfig(config) }
}

// withCommand returns a step that replaces the command that must succeed.
func withCommand(args string) func(*scenario) {
	return func(s *scenario) { s.command = args }
}

// inSequence returns a step that runs steps in order.
func inSequence(steps ...func(*scenario)) func(*scenario) {
	return func(s *scenario) {
		for _, step := range steps {
			step(s)
		}
	}
}

func (s *scenario) execSQL(sql string) {
	s.t.Helper()
	s.Exec(strings.NewReplacer("{name}", s.Aggregate, "{slot}", s.slot).Replace(sql))
}

func (s *scenario) replaceConfig(config string) {
	s.t.Helper()
	if s.relay != nil {
		s.stopRelay()
	}
	s.Config = config
}

// switchToRole creates a role with attributes and no privileges, and connects walpost as it.
func (s *scenario) switchToRole(attributes string) {
	s.t.Helper()
	s.Exec("CREATE ROLE " + s.Aggregate + " LOGIN " + attributes)
	s.URL = s.URLWith(rig.URLOptions{User: s.Aggregate})
}

// connectDirectly points walpost at the case's database as the superuser.
func (s *scenario) connectDirectly() { s.URL = s.Postgres.URL() }

// switchToOtherSlot gives walpost a slot name that is not in use.
func (s *scenario) switchToOtherSlot() {
	s.slot += "_other"
	s.Env = append(s.Env, "WALPOST_SLOT="+s.slot)
}

// partitionOutbox replaces the outbox with one that is partitioned by created_at.
func (s *scenario) partitionOutbox() {
	s.t.Helper()
	s.Exec(`DROP TABLE outbox; CREATE TABLE outbox (` + shop.Columns + `) PARTITION BY RANGE (created_at);
		CREATE TABLE outbox_default PARTITION OF outbox DEFAULT`)
}

// deliverEvent waits until the slot has confirmed the event "a1", and leaves the relay running.
func (s *scenario) deliverEvent() {
	s.t.Helper()
	s.startRelay()
	s.insertExpected("a1")
	s.Kafka.WaitIDs(s.t, []string{"a1"}, s.Topic)
	s.WaitConfirmed(s.slot)
}

// executeSQLAndRestart executes the printed SQL and restarts Postgres.
func (s *scenario) executeSQLAndRestart() {
	s.t.Helper()
	s.executePrintedSQL()
	s.Restart()
}

// applyPrintedYAML uses the lines of the remedy after the first as the config file.
func (s *scenario) applyPrintedYAML() {
	s.t.Helper()
	_, config, found := strings.Cut(s.printed.remedy, "\n")
	if !found {
		s.t.Fatalf("remedy %q contains no YAML", s.printed.remedy)
	}
	s.replaceConfig(config)
}

// writeTempFile returns the path of a new file with this name and content.
func (s *scenario) writeTempFile(name, content string) string {
	s.t.Helper()
	path := filepath.Join(s.t.TempDir(), name)
	s.requireNoError(os.WriteFile(path, []byte(content), 0o600))
	return path
}

func (s *scenario) requireNoError(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// waitForCondition waits until a boolean SQL expression is true.
func (s *scenario) waitForCondition(expression string) {
	s.t.Helper()
	rig.Eventually(s.t, expression, func() bool { return rig.Value[bool](s.Postgres, "SELECT "+expression) })
}

// ownCluster returns the options of a dedicated cluster with these pairs of setting and value.
func ownCluster(settings ...string) *rig.PostgresOptions {
	options := &rig.PostgresOptions{Settings: map[string]string{}}
	for i := 0; i < len(settings); i += 2 {
		options.Settings[settings[i]] = settings[i+1]
	}
	return options
}

func (s *scenario) requireSuccess(result rig.Result) {
	s.t.Helper()
	if result.Code != 0 {
		s.t.Fatalf("walpost exited %d, expected 0:\n%s", result.Code, result.Stderr)
	}
}
