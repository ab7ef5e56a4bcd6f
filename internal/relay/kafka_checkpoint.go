package relay

import (
	"fmt"
	"time"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/replication"
)

// checkpointFormat is the layout of kafkaCheckpoint that this binary reads and writes.
const checkpointFormat = 1

// kafkaCheckpoint is committed with each Kafka transaction. Every event up to its
// position is in that transaction, an earlier one, or the dead-letter table.
type kafkaCheckpoint struct {
	Format   int             `json:"format"`
	SystemID string          `json:"system_id"`
	Timeline int32           `json:"timeline"`
	LSN      replication.LSN `json:"commit_lsn"`
	Ordinal  uint32          `json:"ordinal"`
	// Latest is the latest commit time of those events. A copy of the data directory
	// reuses system id, timeline and LSNs, but what it commits is later than this.
	Latest time.Time `json:"latest_commit"`
	// Writer is the process's id as a holder of the slot. It tells this slot's checkpoint
	// from that of another slot, or of a copy of the database, with the same transactional id.
	Writer string `json:"writer"`

	// CommitTime identifies the transaction at LSN. The first release wrote neither it,
	// nor RowCount and HasMessages.
	CommitTime time.Time `json:"commit_time,omitzero"`
	// RowCount is the number of that transaction's inserts that are covered.
	RowCount uint32 `json:"row_count,omitzero"`
	// HasMessages is set if Ordinal also counts logical messages.
	HasMessages bool `json:"messages,omitzero"`
	// DivergenceReporter is the id of the process that reported this checkpoint as a divergence.
	DivergenceReporter string `json:"divergence_reporter,omitzero"`
}

// matchesTransaction reports whether env belongs to the transaction at c.LSN.
func (c kafkaCheckpoint) matchesTransaction(env *decoder.Envelope) bool {
	return env.Position.LSN == c.LSN && !env.CommitTime.After(c.Latest) && (c.CommitTime.IsZero() || env.CommitTime.Equal(c.CommitTime))
}

// resumeState is the state of the database that a checkpoint is compared with.
type resumeState struct {
	systemID string
	timeline int32
	// history has the end of the WAL for timeline.
	history      replication.History
	confirmedLSN replication.LSN
	// hasMessages is set if the stream has logical messages, and wasRedefined
	// if the slot's sources, and so hasMessages, may ever have changed.
	hasMessages, wasRedefined bool
	// isWriterHolder and isReporterHolder are set if the checkpoint's Writer
	// and DivergenceReporter are among the slot's holders.
	isWriterHolder, isReporterHolder bool
}

// resumePlan is what a session does with a checkpoint. The zero value skips nothing.
type resumePlan struct {
	// end is the first position that is not skipped.
	end decoder.Position
	// rowCount, if not 0, replaces end.Ordinal: events are skipped up to that insert of the transaction at end.LSN.
	rowCount uint32
	// needsProof is set if the stream must contain the checkpoint's transaction. Until
	// it arrives nothing is confirmed, because the checkpoint may be of a copy of the database.
	needsProof bool
	// isForeign is set if the checkpoint is not known to be of this slot.
	isForeign bool
	// divergence, if not "", is the cause of a gap to report.
	divergence string
}

func planResume(c kafkaCheckpoint, state resumeState) (plan resumePlan) {
	timelineEnd, isAncestor := state.history[c.Timeline]
	// Without a history file, nothing is known of earlier timelines.
	isTimelineUnknown := c.Timeline < state.timeline && len(state.history) == 1
	switch {
	case c.SystemID != state.systemID, isTimelineUnknown:
		return resumePlan{isForeign: true}
	case !isAncestor || c.LSN >= timelineEnd:
		// This does not depend on isWriterHolder: a failover can also erase the writer from the holders.
		if !state.isReporterHolder {
			plan.divergence = describeDivergence(c)
		}
		// Beyond the point where its timeline was left, its positions name other transactions.
		if state.isWriterHolder && c.Timeline != state.timeline {
			plan.end.LSN = timelineEnd
		}
		return plan
	case !state.isWriterHolder:
		return resumePlan{isForeign: true}
	case state.isReporterHolder, c.LSN < state.confirmedLSN:
		return resumePlan{}
	}
	isFirstRelease := c.CommitTime.IsZero()
	switch {
	case isFirstRelease && (state.hasMessages || !state.wasRedefined), !isFirstRelease && c.HasMessages == state.hasMessages:
		return resumePlan{end: decoder.Position{LSN: c.LSN, Ordinal: c.Ordinal}.Next(), needsProof: true}
	case c.RowCount > 0:
		return resumePlan{end: decoder.Position{LSN: c.LSN}, rowCount: c.RowCount, needsProof: true}
	}
	// c.Ordinal may count only messages, and the stream then lacks the transaction altogether.
	return resumePlan{end: decoder.Position{LSN: c.LSN}}
}

// covers reports whether env is skipped.
func (p resumePlan) covers(env *decoder.Envelope) bool {
	if p.rowCount > 0 && env.Position.LSN == p.end.LSN {
		return env.RowCount < p.rowCount || env.RowCount == p.rowCount && !env.Relation.IsMessages()
	}
	return env.Position.Before(p.end)
}

func describeDivergence(c kafkaCheckpoint) string {
	return fmt.Sprintf("the checkpoint in Kafka covers events up to position %s on timeline %d, but this server's WAL lacks that transaction, "+
		"so Kafka has events whose transactions no longer exist, or a copy of the database uses the same kafka.transactional_id",
		decoder.Position{LSN: c.LSN, Ordinal: c.Ordinal}, c.Timeline)
}
