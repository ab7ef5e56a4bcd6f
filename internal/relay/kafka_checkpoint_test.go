package relay

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/replication"
)

func TestPlanResume(t *testing.T) {
	const firstReleaseJSON = `{"format":1,"system_id":"7","timeline":1,"commit_lsn":500,"ordinal":8,"latest_commit":"2027-01-04T16:04:23.349Z","writer":"W"}`
	byOrdinal, beforeTransaction := resumePlan{end: decoder.Position{LSN: 500, Ordinal: 9}, needsProof: true}, resumePlan{end: decoder.Position{LSN: 500}}
	diverged := resumePlan{divergence: "x"}
	failOver := func(s *resumeState, switchLSN replication.LSN) {
		s.timeline, s.history = 2, replication.History{1: switchLSN, 2: 900}
	}
	for name, test := range map[string]struct {
		change   func(*kafkaCheckpoint, *resumeState)
		expected resumePlan
	}{
		"first release":            {func(*kafkaCheckpoint, *resumeState) {}, byOrdinal},
		"first release, redefined": {func(_ *kafkaCheckpoint, s *resumeState) { s.wasRedefined = true }, beforeTransaction},
		"redefined":                {func(c *kafkaCheckpoint, s *resumeState) { c.CommitTime, s.wasRedefined = time.Now(), true }, byOrdinal},
		"messages removed": {func(c *kafkaCheckpoint, _ *resumeState) {
			c.CommitTime, c.HasMessages, c.RowCount = time.Now(), true, 3
		},
			resumePlan{end: decoder.Position{LSN: 500}, rowCount: 3, needsProof: true}},
		"messages removed before any row": {func(c *kafkaCheckpoint, _ *resumeState) { c.CommitTime, c.HasMessages = time.Now(), true }, beforeTransaction},
		"already confirmed":               {func(_ *kafkaCheckpoint, s *resumeState) { s.confirmedLSN = 501 }, resumePlan{}},
		"rejected before":                 {func(_ *kafkaCheckpoint, s *resumeState) { s.isReporterHolder = true }, resumePlan{}},
		"another cluster":                 {func(c *kafkaCheckpoint, _ *resumeState) { c.SystemID = "8" }, resumePlan{isForeign: true}},
		"another writer":                  {func(_ *kafkaCheckpoint, s *resumeState) { s.isWriterHolder = false }, resumePlan{isForeign: true}},
		"no history file":                 {func(_ *kafkaCheckpoint, s *resumeState) { s.timeline, s.history = 2, replication.History{2: 900} }, resumePlan{isForeign: true}},
		"beyond the WAL":                  {func(_ *kafkaCheckpoint, s *resumeState) { s.history[1] = 500 }, diverged},
		"later timeline":                  {func(c *kafkaCheckpoint, _ *resumeState) { c.Timeline = 2 }, diverged},
		"complete failover":               {func(_ *kafkaCheckpoint, s *resumeState) { failOver(s, 501) }, byOrdinal},
		"lagging failover":                {func(_ *kafkaCheckpoint, s *resumeState) { failOver(s, 400) }, resumePlan{end: decoder.Position{LSN: 400}, divergence: "x"}},
		"lagging failover, writer erased": {func(_ *kafkaCheckpoint, s *resumeState) { failOver(s, 400); s.isWriterHolder = false }, diverged},
		"lagging failover, reported":      {func(_ *kafkaCheckpoint, s *resumeState) { failOver(s, 400); s.isReporterHolder = true }, resumePlan{end: decoder.Position{LSN: 400}}},
	} {
		t.Run(name, func(t *testing.T) {
			var c kafkaCheckpoint
			if err := json.Unmarshal([]byte(firstReleaseJSON), &c); err != nil {
				t.Fatal(err)
			}
			state := resumeState{systemID: "7", timeline: 1, history: replication.History{1: 900}, confirmedLSN: 100, isWriterHolder: true}
			test.change(&c, &state)
			plan := planResume(c, state)
			if plan.divergence != "" {
				plan.divergence = "x"
			}
			if plan != test.expected {
				t.Fatalf("plan %+v, expected %+v", plan, test.expected)
			}
		})
	}
}
