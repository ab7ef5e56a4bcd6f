package store

import (
	"slices"
	"strings"
	"time"

	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/replication"
)

// GapKind is how events came to be missed.
type GapKind string

// The kinds of gap. They are stored, and appear as a metric's label.
const (
	// SlotLost: the slot vanished, was invalidated, or was dropped on purpose.
	SlotLost GapKind = "slot_lost"
	// SlotAdvanced: something other than walpost moved the slot.
	SlotAdvanced GapKind = "slot_advanced"
	// PublicationLost: the slot holds changes from a time without the publication.
	PublicationLost GapKind = "publication_lost"
	// TableUnpublished: inserts into an outbox did not reach the slot for a time.
	TableUnpublished GapKind = "table_unpublished"
	// PublicationAltered: its options may have left inserts out for a time.
	PublicationAltered GapKind = "publication_altered"
	// SystemChanged: the database now lives in another cluster.
	SystemChanged GapKind = "system_changed"
	// Diverged: Kafka has events whose transactions a failover or restore erased.
	Diverged GapKind = "diverged"
	// PartitionAttached: a table became a partition with rows, which the slot never carries.
	PartitionAttached GapKind = "partition_attached"
	// BrokerDataLost: Kafka no longer has records that it acknowledged.
	BrokerDataLost GapKind = "broker_data_lost"
	// StateLost: the walpost schema or the slot's row was removed, and any dead letters with it.
	StateLost GapKind = "state_lost"
)

// Gap says that Kafka and the outbox may disagree. Only `walpost recover` clears it.
type Gap struct {
	Kind  GapKind `json:"kind"`
	Cause string  `json:"cause"`
	// Repair is what must be done on the server before or by recover, if anything.
	Repair  string    `json:"repair,omitempty"`
	Noticed time.Time `json:"noticed"`
	// LSN is the end of the WAL when the gap was noticed.
	LSN replication.LSN `json:"lsn"`
	// Drained is set on a PublicationLost gap once all that the slot can still give
	// has been delivered.
	Drained bool `json:"drained,omitempty"`
	// Reports counts the divergences and losses of broker data or state merged into this gap. No later reading
	// of the database shows them again, so recover must not clear one that it has not seen.
	Reports int `json:"reports,omitempty"`
	// BrokerLoss is set if one of them was a loss in the broker, whatever Kind is.
	BrokerLoss bool `json:"broker_loss,omitempty"`

	// OtherCauses are those of the reports that a more severe gap hides.
	OtherCauses []string `json:"other_causes,omitempty"`

	// HiddenCause is that of a gap which the database shows now, and which is no more severe.
	HiddenCause string `json:"-"`
	// LogComplete and Polled describe the slot, and choose the remedy.
	LogComplete, Polled bool `json:"-"`
	// Upgraded is set if pg_upgrade ran after `walpost pg-upgrade prepare`.
	Upgraded bool `json:"-"`
	// LastEventAt is Slot.LastEventAt.
	LastEventAt *time.Time `json:"-"`
}

func (g *Gap) reportCount() int {
	if g == nil {
		return 0
	}
	return g.Reports
}

// isNewReport reports whether g is of a kind that Reports counts, and is not stored yet.
func (g *Gap) isNewReport() bool {
	return g.Reports == 0 && g.isReport()
}

func (g *Gap) isReport() bool {
	return g.Kind == Diverged || g.Kind == BrokerDataLost || g.Kind == StateLost
}

const maxOtherCauses = 5

// listCauses returns every cause, so that no recovery clears one that was never shown.
func (g *Gap) listCauses() string {
	causes := append([]string{g.Cause}, g.OtherCauses...)
	if g.HiddenCause != "" && g.HiddenCause != g.Cause {
		causes = append(causes, g.HiddenCause)
	}
	return strings.Join(causes, "; also, ")
}

// severity orders gaps by how much they ask of recover.
func (g *Gap) severity() int {
	switch {
	case g == nil:
		return 0
	case g.Kind == Diverged:
		return 1
	case g.Kind == PublicationAltered:
		return 2
	case g.Kind == PartitionAttached, g.Kind == StateLost:
		return 3
	case g.Kind == BrokerDataLost:
		return 4
	case g.Kind == PublicationLost && !g.Drained:
		return 6
	case g.Kind == PublicationLost:
		return 7
	case g.Kind == SlotLost:
		return 8
	}
	return 5
}

// MoreSevereGap returns the gap that asks more of recover, and old if they are equal. Either may be nil.
func MoreSevereGap(old, found *Gap) *Gap {
	if found.severity() > old.severity() {
		return found
	}
	return old
}

// MergeGaps returns the gap to store when found is recorded over stored, which may be nil.
func MergeGaps(stored, found *Gap) *Gap {
	merged := *MoreSevereGap(stored, found)
	merged.LogComplete, merged.Polled, merged.LastEventAt = found.LogComplete, found.Polled, found.LastEventAt
	merged.Upgraded = found.Upgraded
	merged.Reports, merged.BrokerLoss = stored.reportCount(), stored != nil && stored.BrokerLoss || found.Kind == BrokerDataLost
	if stored == nil {
		// found may be the merged gap of a row that was removed.
		merged.Reports, merged.BrokerLoss = found.Reports, merged.BrokerLoss || found.BrokerLoss
	}
	if found.isNewReport() {
		merged.Reports++
	}
	if stored == nil {
		return &merged
	}
	merged.OtherCauses = stored.OtherCauses
	for _, g := range []*Gap{stored, found} {
		if g.isReport() && g.Cause != merged.Cause && !slices.Contains(merged.OtherCauses, g.Cause) && len(merged.OtherCauses) < maxOtherCauses {
			merged.OtherCauses = append(slices.Clip(merged.OtherCauses), g.Cause)
		}
	}
	return &merged
}

// StopsFlow reports whether streaming must wait for recover, so that later events do
// not overtake the missed ones. A divergence misses none, nor do most changes to a
// publication's options; an attached partition's rows, a broker's lost records and lost dead
// letters have been overtaken already. Recovering from a lost publication replaces the slot, so what it can
// still give is delivered first.
func (g *Gap) StopsFlow() bool {
	if g == nil {
		return false
	}
	switch g.Kind {
	case Diverged, PublicationAltered, PartitionAttached, BrokerDataLost, StateLost:
		return false
	}
	return g.Kind != PublicationLost || g.Drained
}

// Fault returns the gap as an operator should read it.
func (g *Gap) Fault() *fault.Error {
	noticed := g.Noticed.UTC().Format(time.RFC3339)
	if g.Kind == Diverged {
		return fault.New(fault.Setup, "divergence, noticed %s: %s", noticed, g.listCauses()).
			Fix("reconcile those events with their consumers, then run `walpost recover --accept-gap`; synchronized_standby_slots prevents this")
	}
	remedy := "run `walpost recover --resend` to send what the table still holds, or `walpost recover --accept-gap` to go on without it"
	switch {
	case g.Upgraded:
		remedy = "run `walpost pg-upgrade finish`, which clears the gap if the upgrade missed no event, and otherwise names the `walpost recover` command to run"
	case g.Polled:
		remedy = "find the lost events with `walpost verify`, send them with `walpost replay`, then run `walpost recover --accept-gap`"
	case g.BrokerLoss || g.Kind == BrokerDataLost:
		remedy = "run `walpost verify --record`, then `walpost recover --resend --missing` to send the rows that Kafka lacks, " +
			"or `walpost recover --accept-gap` to go on without them, as after a `walpost replay` of your own"
	case g.LogComplete:
		remedy = "run `walpost recover --resend --missing` to send the rows that were not delivered, or `walpost recover --accept-gap` to go on without them"
	}
	if g.Repair != "" {
		remedy = g.Repair + " Then " + remedy
	}
	lastEvent := ""
	if g.StopsFlow() && g.LastEventAt != nil {
		lastEvent = "; the last delivered event was committed at " + g.LastEventAt.UTC().Format(time.RFC3339)
	}
	return fault.New(fault.Setup, "gap, noticed %s: %s; events may have been missed%s", noticed, g.listCauses(), lastEvent).Fix("%s", remedy)
}
