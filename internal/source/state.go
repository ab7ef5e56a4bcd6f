package source

import (
	"fmt"
	"strings"

	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/postgres"
	"github.com/walpost/walpost/internal/store"
	"github.com/walpost/walpost/replication"
)

// State is the evidence from which FindGap decides. It is a plain value with no connection.
type State struct {
	SlotName string
	// SystemID is empty for callers without a replication connection.
	SystemID string
	Server   replication.Server
	// Row, Slot and Publication are nil where there is none.
	Row         *store.Slot
	Slot        *replication.Slot
	Publication *replication.Publication
	Outboxes    []Outbox
	// PartitionRoots is Survey.PartitionRoots.
	PartitionRoots map[uint32]*postgres.Fingerprint
	// Checkpointed is false if this is a relay that cannot write the walpost schema. Such
	// relays move the slot without moving the checkpoint.
	Checkpointed bool
	// RowLost is Survey.RowLost.
	RowLost bool
}

// State returns the survey's evidence.
func (v *Survey) State(systemID string) State {
	return State{
		SlotName: v.Config.Postgres.Slot, SystemID: systemID, Server: v.Server,
		Row: v.Row, Slot: v.Slot, Publication: v.Publication, Outboxes: v.Outboxes, PartitionRoots: v.PartitionRoots,
		Checkpointed: v.Access == store.Writable || v.Observer && !v.Server.ReadOnly, RowLost: v.RowLost,
	}
}

// NewGap returns a gap noticed at the time when s was read.
func (s State) NewGap(kind store.GapKind, format string, args ...any) *store.Gap {
	return s.describeGap(&store.Gap{Kind: kind, Cause: fmt.Sprintf(format, args...), Noticed: s.Server.Now, LSN: s.Server.WALEnd})
}

// describeGap adds to gap, which may be nil, the facts that choose its remedy.
func (s State) describeGap(gap *store.Gap) *store.Gap {
	if gap == nil || s.Row == nil {
		return gap
	}
	gap.LogComplete, gap.Polled, gap.LastEventAt = s.Row.LogComplete, s.Row.Sources.Stage == store.Polling, s.Row.LastEventAt
	gap.Upgraded = s.IsUpgraded()
	// Whatever the gap is, recover refuses to run until every outbox is logged.
	for _, o := range s.Outboxes {
		if o.Table == nil || gap.Polled {
			continue
		}
		if repair := fault.RemedyOf(o.Table.CheckLogged()); !strings.Contains(gap.Repair, repair) {
			gap.Repair = strings.TrimSpace(gap.Repair + " " + repair)
		}
	}
	return gap
}
