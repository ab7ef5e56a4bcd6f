package postgres

import (
	"fmt"
	"slices"
	"strings"
)

// DifferenceKind classifies a difference between two fingerprints. A greater value is more severe.
type DifferenceKind int

// The kinds of difference.
const (
	// Harmless: pgoutput sent every insert.
	Harmless DifferenceKind = iota
	// PossiblyExcluded: the table may have been in the publication's EXCEPT clause.
	PossiblyExcluded
	// EarlierRows: a relation had rows when it became part of the outbox.
	EarlierRows
	// Unpublished: the table or a partition was, or may have been, outside the publication.
	Unpublished
)

// Difference is the most severe change between two fingerprints.
type Difference struct {
	Kind DifferenceKind
	// Cause describes the change to an operator.
	Cause string
}

func newDifference(kind DifferenceKind, format string, args ...any) Difference {
	return Difference{Kind: kind, Cause: fmt.Sprintf(format, args...)}
}

// Compare compares f, which has a Catalog, with an earlier fingerprint of the same table.
func (f *Fingerprint) Compare(previous *Fingerprint, publication string) Difference {
	switch {
	case len(previous.Memberships) > 0 && !slices.ContainsFunc(f.Memberships, func(id string) bool { return slices.Contains(previous.Memberships, id) }):
		return f.leftPublication(publication)
	case f.wasPartition(previous):
		return newDifference(Unpublished, "table %s was attached to or detached from a partitioned table, "+
			"so publication %q may have sent its inserts under another name", f.Catalog.Name, publication)
	}
	return f.compareLeaves(previous, publication)
}

// CompareReplacement compares f with the fingerprint of the table that had its name before, which is
// nil in a row of format 1. The replacement is harmless if neither table was outside the publication
// while it had that name.
func (f *Fingerprint) CompareReplacement(previous *Fingerprint, publication string) Difference {
	c := f.Catalog
	if f.Predecessor != nil {
		if difference := f.Predecessor.Compare(previous, publication); difference.Kind == Unpublished {
			return difference
		}
	}
	// pg_publication_namespace does not show when the table joined, so the schema's entry must be the stored one.
	table := c.Ancestry[0]
	schemaEntryIsStored := table.SchemaEntry != 0 && (previous == nil || slices.ContainsFunc(previous.Memberships, func(id string) bool {
		return strings.HasPrefix(id, fmt.Sprintf("schema %d ", table.SchemaEntry))
	}))
	// Named can also be ALTER OWNER, unless the same transaction wrote the predecessor's name.
	renamedTogether := f.Predecessor != nil && f.Predecessor.Catalog.Named.XID == c.Named.XID
	precedesName := func(joined Command) bool {
		return joined.XID == c.Created.XID || renamedTogether && c.latest(joined, c.Named) == c.Named
	}
	if !c.AllTables && (table.Entry == 0 || !precedesName(table.EntryWritten)) && (!schemaEntryIsStored || !precedesName(table.SchemaSet)) {
		return f.leftPublication(publication)
	}
	// The table's own entry has ruled out SET UNLOGGED since before the table had its name.
	baseline := &Fingerprint{}
	if leaf, isLeaf := f.Leaves[table.OID]; isLeaf && table.Entry != 0 && precedesName(table.EntryWritten) {
		baseline.Leaves = map[uint32]Leaf{table.OID: leaf}
	}
	return f.compareLeaves(baseline, publication)
}

func (f *Fingerprint) leftPublication(publication string) Difference {
	return newDifference(Unpublished, "table %s was out of publication %q for a time", f.Catalog.Name, publication)
}

// wasPartition reports whether the table itself was attached or detached since previous. Both commands
// write the table's pg_class row and every column's row, and change no field of Column but Version.
func (f *Fingerprint) wasPartition(previous *Fingerprint) bool {
	if f.TableVersion != 0 && f.TableVersion == previous.TableVersion {
		return false
	}
	unchangedCount := 0
	for number, stored := range previous.Columns {
		switch column := f.Columns[number]; {
		case column.Type == 0:
		case column.Version == stored.Version:
			return false
		case column.Type == stored.Type && column.Definition == stored.Definition && column.Options == stored.Options &&
			!f.Catalog.isPrivilegeChange(number):
			unchangedCount++
		}
	}
	return unchangedCount > 0
}

// isPrivilegeChange reports whether GRANT or REVOKE accounts for the last write of the column with attnum number.
// They write the row even if attacl stays the same: REVOKE on the table does so for each column that has grants.
func (c *Catalog) isPrivilegeChange(number int16) bool {
	index := slices.IndexFunc(c.Columns, func(column CatalogColumn) bool { return column.Number == number })
	column := c.Columns[index]
	if len(c.Ancestry) > 1 && c.Ancestry[1].ChildAttachedXID == column.Written.XID {
		return false
	}
	// REVOKE writes pg_class with the columns' command ID, and DETACH PARTITION with a later one.
	if column.Written == c.Altered && column.Written.CID != unknownCID {
		return true
	}
	// After another write of pg_class they are indistinguishable, which matters only if a parent could be published.
	return column.HasGrants && !c.CanPublishParent
}

func (f *Fingerprint) compareLeaves(previous *Fingerprint, publication string) (difference Difference) {
	c := f.Catalog
	if f.EntryCounters.Unexplained {
		difference = newDifference(PossiblyExcluded, "a table was added to a publication or to an EXCEPT clause and removed again, "+
			"and Postgres does not record whether that excluded table %s from publication %q", c.Name, publication)
	}
	for _, r := range c.Relations {
		if !r.IsLeaf {
			continue
		}
		subject := "table " + c.Name
		if r.OID != c.Ancestry[0].OID {
			subject = fmt.Sprintf("partition %s of table %s", r.Name, c.Name)
		}
		leaf := f.Leaves[r.OID]
		stored, known := previous.leaf(r.OID)
		switch {
		case known && !r.Detached && leaf.Attachment != stored.Attachment:
			return newDifference(Unpublished, "%s was detached and attached again, so it was out of publication %q for a time", subject, publication)
		case len(previous.Memberships) == 0 && !r.Detached && stored.Entry != 0 && leaf.Entry != stored.Entry:
			// The publication lists the partitions, not their root.
			return newDifference(Unpublished, "%s was out of publication %q for a time", subject, publication)
		case !c.mayHaveBeenUnlogged(previous, r):
			if leaf.HasEarlierRows {
				difference = newEarlierRows(subject)
			} else if leaf.ScanTimedOut && difference.Kind < EarlierRows {
				difference = newDifference(EarlierRows, "%s could not be scanned within half of postgres.timeout, "+
					"so it may have had rows when it was attached or swapped in, and the slot does not carry those rows", subject)
			}
		case !known && r.Parent != 0 && !r.History.CreatedAsPartition && c.latest(r.lastRewrite(), r.Attached) == r.Attached:
			// A bulk load into an unlogged table that was then set logged and attached.
			difference = newEarlierRows(subject)
		case r.Toast == 0:
			return newDifference(Unpublished, "%s was rewritten and may have been unlogged: it has no TOAST table, "+
				"so Postgres does not record which command rewrote it", subject)
		default:
			return newDifference(Unpublished, "%s was rewritten as by SET UNLOGGED and SET LOGGED, "+
				"and inserts into an unlogged table are not in the WAL", subject)
		}
	}
	return difference
}

func newEarlierRows(subject string) Difference {
	return newDifference(EarlierRows, "%s may have had rows when it was attached or swapped in, and the slot does not carry those rows", subject)
}
