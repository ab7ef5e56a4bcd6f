package source

import (
	"strings"
	"testing"

	"github.com/walpost/walpost/internal/store"
	"github.com/walpost/walpost/replication"
)

func newHealthyState() State {
	return State{
		SlotName: "walpost", SystemID: "1", Checkpointed: true, Server: replication.Server{ApplicationName: "orders-relay"},
		Row:         &store.Slot{Delivered: 100, Sources: store.Sources{SystemID: "1", PublicationOID: 7}},
		Slot:        &replication.Slot{Confirmed: 100},
		Publication: &replication.Publication{OID: 7, Inserts: true},
	}
}

func TestFindGap(t *testing.T) {
	advanceUnder := func(holder string) func(*State) {
		return func(s *State) { s.Slot.Confirmed, s.Slot.ActivePID, s.Slot.Holder = 101, 42, holder }
	}
	for name, c := range map[string]struct {
		change   func(*State)
		expected store.GapKind
	}{
		"at the checkpoint":                   {func(*State) {}, ""},
		"set back by a crash":                 {func(s *State) { s.Slot.Confirmed = 50 }, ""},
		"one byte past the checkpoint":        {func(s *State) { s.Slot.Confirmed = 101 }, store.SlotAdvanced},
		"read by another consumer":            {advanceUnder("pg_recvlogical"), store.SlotAdvanced},
		"held by a relay that cannot write":   {advanceUnder("orders-relay"), ""},
		"held by Debezium":                    {advanceUnder("Debezium Streaming"), ""},
		"judged by a relay that cannot write": {func(s *State) { s.Slot.Confirmed, s.Checkpointed = 101, false }, ""},
		"no checkpoint from format 1":         {func(s *State) { s.Row.Delivered = 0 }, ""},
		"dropped":                             {func(s *State) { s.Slot = nil }, store.SlotLost},
		"invalidated, without a row":          {func(s *State) { s.Row, s.Slot.Invalid = nil, "wal_removed" }, store.SlotLost},
		"before the first start":              {func(s *State) { s.Row, s.Slot = nil, nil }, ""},
		"about to be created":                 {func(s *State) { s.Row.Sources.Stage, s.Slot = store.Starting, nil }, ""},
		"dropped during a backfill":           {func(s *State) { s.Row.Sources.Stage, s.Slot = store.Backfilling, nil }, store.SlotLost},
		"polled":                              {func(s *State) { s.Row.Sources.Stage, s.Slot = store.Polling, nil }, ""},
		"past the checkpoint of a lost row":   {func(s *State) { s.RowLost, s.Slot.Confirmed = true, 101 }, store.StateLost},
		"in another cluster":                  {func(s *State) { s.SystemID = "2" }, store.SystemChanged},
		"no publication, and advanced":        {func(s *State) { s.Publication, s.Slot.Confirmed = nil, 101 }, store.PublicationLost},
		"a stored gap":                        {func(s *State) { s.Row.Gap = &store.Gap{Kind: store.Diverged} }, store.Diverged},
		"advanced under a milder stored gap": {
			func(s *State) { s.Row.Gap, s.Slot.Confirmed = &store.Gap{Kind: store.BrokerDataLost}, 101 }, store.SlotAdvanced},
	} {
		state := newHealthyState()
		c.change(&state)
		var kind store.GapKind
		if gap := FindGap(state); gap != nil {
			kind = gap.Kind
		}
		if kind != c.expected {
			t.Errorf("%s: the gap is %q, expected %q", name, kind, c.expected)
		}
	}
}

func TestAStoredGapHidesNoOtherCause(t *testing.T) {
	state := newHealthyState()
	state.Row.Gap, state.Slot.Confirmed = &store.Gap{Kind: store.TableUnpublished, Cause: "the first cause"}, 101
	if message := FindGap(state).Fault().Error(); !strings.Contains(message, "the first cause") || !strings.Contains(message, "where walpost left it") {
		t.Errorf("beside a gap of equal severity: %s", message)
	}
	state.Row.Gap = &store.Gap{Kind: store.Diverged, Cause: "the first cause", Reports: 1}
	if message := FindGap(state).Fault().Error(); !strings.Contains(message, "the first cause") || !strings.Contains(message, "where walpost left it") {
		t.Errorf("beside a more severe gap: %s", message)
	}
}

func TestTheRemedyOfAnyGapMakesTheOutboxLoggedFirst(t *testing.T) {
	state := newHealthyState()
	state.Outboxes, state.Slot = []Outbox{{Table: &replication.Table{Unlogged: "outbox"}}}, nil
	if remedy := FindGap(state).Fault().Remedy; !strings.HasPrefix(remedy, "ALTER TABLE outbox SET LOGGED; Then run") {
		t.Errorf("the remedy is %q", remedy)
	}
}
