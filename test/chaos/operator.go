package chaos

import (
	"cmp"
	"fmt"
	"io"
	"regexp"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/walpost/walpost/test/rig"
)

// ActionSchedule is a set of operator actions and the rule for gaps.
type ActionSchedule struct {
	Name      string
	actions   []action
	allowGaps bool
}

var (
	// OperatorSchedule has harmful actions. Each event must be in Kafka, or in the table
	// under a reported gap, and in Kafka after the printed remedy.
	OperatorSchedule = ActionSchedule{Name: "operator", actions: slices.Concat(harmfulActions, rewriteAndRenameActions), allowGaps: true}
	// MaintenanceSchedule has harmless actions. Each event must be in Kafka, and no gap
	// or undelivered row may be reported.
	MaintenanceSchedule = ActionSchedule{Name: "maintenance", actions: slices.Concat(maintenanceActions, rewriteAndRenameActions)}
)

// FilterActions returns the schedule with only the actions whose names match pattern.
func (s ActionSchedule) FilterActions(pattern *regexp.Regexp) ActionSchedule {
	s.actions = slices.DeleteFunc(slices.Clone(s.actions), func(a action) bool { return !pattern.MatchString(a.name) })
	return s
}

// ActionOptions describes a run of an ActionSchedule.
type ActionOptions struct {
	Schedule ActionSchedule
	Seed     uint64
	// ActionCount is the total over all layouts.
	ActionCount int
	// Journal, if set, receives each action and the output of every walpost process.
	// It must be safe for concurrent use.
	Journal io.Writer
}

// StartActionKafka starts the broker that RunActions needs. Each schedule can run on it
// once, one schedule at a time.
func StartActionKafka(t rig.T) *rig.Kafka {
	t.Helper()
	return rig.StartKafka(t, rig.KafkaOptions{Links: len(layouts) * len(hostNames)})
}

// RunActions runs a schedule on every layout concurrently, and fails t on a violation.
// A violation ends only the run of its layout.
func RunActions(t rig.T, kafka *rig.Kafka, opts ActionOptions) ActionReport {
	t.Helper()
	opts.Journal = cmp.Or(opts.Journal, io.Discard)
	rig.Binary(t) // exclude the build from Elapsed
	startTime := time.Now()
	report := ActionReport{Options: opts, Layouts: make([]LayoutReport, len(layouts))}
	plan, err := planRounds(opts.Seed, opts.Schedule.actions, opts.ActionCount, rig.PostgresVersion(t))
	if err != nil {
		t.Fatalf("plan the %s schedule: %v", opts.Schedule.Name, err)
	}
	var running sync.WaitGroup
	for index, rounds := range plan {
		layoutReport := &report.Layouts[index]
		*layoutReport = LayoutReport{Name: layouts[index].name, ActionCounts: map[string]int{}, ConditionCounts: map[string]int{}}
		layoutT := &layoutScope{T: t, prefix: opts.Schedule.Name + ", " + layoutReport.Name + ": "}
		closeScope := sync.OnceFunc(layoutT.close)
		t.Cleanup(closeScope)
		running.Go(func() {
			defer func() {
				closeScope()
				layoutReport.Failed = layoutT.Failed()
			}()
			e := startEnvironment(layoutT, kafka, opts, index, layoutReport)
			for roundIndex, actions := range rounds {
				if e.runRound(actions); layoutT.Failed() {
					return
				}
				if (roundIndex+1)%20 == 0 {
					layoutT.Logf("%d of %d rounds after %s", roundIndex+1, len(rounds), time.Since(startTime).Round(time.Second))
				}
			}
			e.finishRun()
		})
	}
	running.Wait()
	report.Elapsed = time.Since(startTime)
	return report
}

// layoutScope is the T of one layout. It prefixes messages, has its own failure state,
// and its Fatalf ends only the calling goroutine.
type layoutScope struct {
	scope
	prefix string
	failed atomic.Bool
}

func (s *layoutScope) Logf(format string, args ...any) {
	s.T.Logf("%s%s", s.prefix, fmt.Sprintf(format, args...))
}

func (s *layoutScope) Errorf(format string, args ...any) {
	s.failed.Store(true)
	s.T.Errorf("FAIL %s%s", s.prefix, fmt.Sprintf(format, args...))
}

func (s *layoutScope) Fatalf(format string, args ...any) {
	s.Errorf(format, args...)
	runtime.Goexit()
}

func (s *layoutScope) Failed() bool { return s.failed.Load() }
