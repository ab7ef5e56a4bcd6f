package source

import (
	"context"
	"encoding/json/v2"
	"strings"

	"github.com/walpost/walpost/internal/store"
)

// FindGap is the one decision of whether events may have been missed. It returns the
// stored gap, or a more severe one that s shows, or nil.
func FindGap(s State) *store.Gap {
	if !gapChecksEnabled {
		return nil
	}
	found := findNewGap(s)
	if s.RowLost {
		return s.mergeStateGap(found)
	}
	if s.Row == nil || s.Row.Gap == nil {
		return found
	}
	stored := s.describeGap(s.Row.Gap)
	if store.MoreSevereGap(stored, found) != stored {
		return s.describeGap(store.MergeGaps(stored, found))
	}
	if found != nil {
		stored.HiddenCause = found.Cause
	}
	return stored
}

func findNewGap(s State) *store.Gap {
	switch {
	case s.Slot != nil && s.Slot.Invalid != "":
		return s.NewGap(store.SlotLost, "Postgres invalidated slot %q (%s; see max_slot_wal_keep_size and idle_replication_slot_timeout)", s.SlotName, s.Slot.Invalid)
	case s.Row == nil, s.Row.Sources.Stage == store.Polling, s.Slot == nil && s.Row.Sources.Stage == store.Starting:
		return nil
	}
	recordedID := s.Row.Sources.SystemID
	moved := recordedID != s.SystemID && recordedID != "" && s.SystemID != ""
	switch {
	case s.Slot == nil && moved:
		return s.NewGap(store.SlotLost, "the system id changed from %s to %s, and slot %q is not on this cluster", recordedID, s.SystemID, s.SlotName)
	case s.Slot == nil:
		return s.NewGap(store.SlotLost, "slot %q is gone: it was dropped, or did not survive a failover or a restore", s.SlotName)
	case moved:
		return s.NewGap(store.SystemChanged, "the system id changed from %s to %s", recordedID, s.SystemID)
	case s.IsUpgraded():
		// For callers without a system id, to which the publication's new OID would look like a dropped publication.
		return s.NewGap(store.SystemChanged, "Postgres was upgraded from %d to %d", s.Row.Sources.UpgradeMarker.ServerMajor, s.Server.Major)
	}
	return store.MoreSevereGap(findPublicationGap(s), findAdvanceGap(s))
}

// mergeStateGap returns the gap to store with a row that was removed under a running relay. It
// keeps the causes of the row's own gap and of found, which may both be nil.
func (s State) mergeStateGap(found *store.Gap) *store.Gap {
	gap := store.MergeGaps(s.Row.Gap, s.NewGap(store.StateLost, "the walpost schema was dropped, or the row of slot %q was deleted from "+
		"walpost.slots, so the checkpoint is gone, and any dead letters and parked events may be too", s.SlotName))
	if found != nil {
		gap = store.MergeGaps(gap, found)
	}
	return s.describeGap(gap)
}

// findAdvanceGap compares the slot with the write-ahead checkpoint. A relay that holds the
// slot made this comparison when it took it, and passes the checkpoint only while it cannot
// write it. Debezium delivers what it passes.
func findAdvanceGap(s State) *store.Gap {
	if !s.Checkpointed || s.RowLost || !s.IsPastCheckpoint() || s.IsHeldByRelay() || HeldByDebezium(s.Slot) {
		return nil
	}
	return s.NewGap(store.SlotAdvanced, "slot %q is at %s, beyond %s where walpost left it: something else read, advanced or recreated it, "+
		"such as Debezium while no walpost was waiting, or a relay that could not write the walpost schema", s.SlotName, s.Slot.Confirmed, s.Row.Delivered)
}

// IsPastCheckpoint reports whether the slot has confirmed more than the checkpoint covers.
func (s State) IsPastCheckpoint() bool {
	return s.Row != nil && s.Slot != nil && s.Row.Delivered != 0 && s.Slot.Confirmed > s.Row.Delivered
}

// IsHeldByRelay judges the slot's holder by its application_name.
func (s State) IsHeldByRelay() bool {
	return s.Slot != nil && s.Slot.ActivePID != 0 && (s.Slot.Holder == s.Server.ApplicationName || strings.Contains(s.Slot.Holder, "walpost"))
}

// NewGap returns a gap noticed at the time of the survey.
func (v *Survey) NewGap(kind store.GapKind, format string, args ...any) *store.Gap {
	return v.State("").NewGap(kind, format, args...)
}

// Gap is FindGap for this survey. systemID is empty for callers without a replication connection.
func (v *Survey) Gap(systemID string) *store.Gap { return FindGap(v.State(systemID)) }

// MayHaveNewGap reports whether the evidence for a gap differs from that of an earlier survey.
func (v *Survey) MayHaveNewGap(earlier *Survey) bool {
	encodeCatalog := func(survey *Survey) string {
		sources := survey.Sources("")
		for i := range sources.Tables {
			sources.Tables[i].Mapping = nil
		}
		encoded, _ := json.Marshal(sources, json.Deterministic(true))
		return string(encoded)
	}
	advanced := findAdvanceGap(v.State("")) != nil && (earlier.Slot == nil || v.Slot.Confirmed != earlier.Slot.Confirmed)
	return advanced || encodeCatalog(v) != encodeCatalog(earlier)
}

// RecordGap merges the gap into v.Row, and into the stored row if the role can. It creates
// the schema and the row where they are missing, or the next start would take this database
// for a new one. It reports whether the era has moved on since the survey, and then stores nothing.
func (v *Survey) RecordGap(ctx context.Context, gap *store.Gap) (moved bool, err error) {
	writer := v
	if v.Access == store.Absent {
		if created, err := v.CreateSchema(ctx); err == nil {
			writer = created
		}
	}
	row := v.Row
	if row == nil {
		row = &store.Slot{Sources: v.Sources("")}
	}
	merged := store.MergeGaps(row.Gap, gap)
	if writer.Access == store.Writable {
		if merged, err = writer.Store().RecordGap(ctx, row, gap); merged == nil {
			return err == nil, err
		}
	}
	row.Gap = merged
	return false, nil
}
