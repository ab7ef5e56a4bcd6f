package postgres

import "slices"

// EntryStatistics describes pg_publication_rel, for all publications of the database.
type EntryStatistics struct {
	Enabled bool
	// Inserted and Deleted are its cumulative statistics, which trail the commits by some seconds.
	Inserted, Deleted int64
	// OIDs lists its visible rows.
	OIDs []uint32
}

// EntryCounters detects rows of pg_publication_rel that were inserted and deleted between two readings.
// On Postgres 19, adding a table to an EXCEPT clause and removing it again leaves no other evidence.
type EntryCounters struct {
	Enabled bool `json:"enabled"`
	// RowCount and MaxOID describe the visible rows.
	RowCount int64  `json:"row_count"`
	MaxOID   uint32 `json:"max_oid"`
	// Inserted is the last value of the statistic. A lower value means that the statistics were reset.
	Inserted int64 `json:"inserted"`
	// ExplainedInserts and ExplainedDeletes are the values of the statistics that the observed rows account for.
	ExplainedInserts int64 `json:"explained_inserts"`
	ExplainedDeletes int64 `json:"explained_deletes"`
	// Unexplained is set if this reading found both statistics above those values.
	Unexplained bool `json:"-"`
}

// advance returns the counters after a new reading. It reports an excess only once both statistics
// show it: either one alone can be a change from before the first reading that was counted late.
func (previous EntryCounters) advance(s EntryStatistics) EntryCounters {
	if !s.Enabled {
		return EntryCounters{}
	}
	next := EntryCounters{
		Enabled: true, RowCount: int64(len(s.OIDs)), MaxOID: slices.Max(append([]uint32{0}, s.OIDs...)),
		Inserted: s.Inserted, ExplainedInserts: s.Inserted, ExplainedDeletes: s.Deleted,
	}
	if !previous.Enabled || s.Inserted < previous.Inserted {
		return next
	}
	var added int64
	for _, oid := range s.OIDs {
		if oid > previous.MaxOID {
			added++
		}
	}
	inserts, deletes := previous.ExplainedInserts+added, previous.ExplainedDeletes+previous.RowCount+added-next.RowCount
	if next.Unexplained = s.Inserted > inserts && s.Deleted > deletes; !next.Unexplained {
		next.ExplainedInserts, next.ExplainedDeletes = inserts, deletes
	}
	return next
}
