package postgres

import "slices"

// toastCreationCommandCount is how far create_toast_table advances the command ID between creating
// the TOAST table and linking it. A rewrite links the table again, at least one command later.
const toastCreationCommandCount = 3

// firstRewriteCID is the command ID of a TOAST table whose rewrite was the first write of its transaction.
const firstRewriteCID = 1

// hasOriginalToast reports whether the TOAST table was created for the leaf itself, not by a rewrite.
func (r Relation) hasOriginalToast() bool {
	created, linked := r.History.ToastCreated, r.History.ToastLinked
	return r.Toast != 0 && created.XID == linked.XID && linked.CID-created.CID == toastCreationCommandCount
}

// keepsOriginalRows reports whether no command that replaces the TOAST table has rewritten the leaf.
// Such a command also gives every row a new xmin.
func (r Relation) keepsOriginalRows() bool {
	return r.File == r.OID || r.hasOriginalToast() && r.History.ToastCreated.XID == r.History.Created.XID
}

// wasRepacked reports whether pg_repack or REPACK CONCURRENTLY made the TOAST table. pg_repack links it
// in a later transaction than it creates it. REPACK CONCURRENTLY swaps the indexes before it links the
// TOAST table, whereas ALTER TABLE rebuilds them afterwards.
func (r Relation) wasRepacked() bool {
	return r.Toast != 0 && (r.History.ToastCreated.XID != r.History.ToastLinked.XID || r.History.IndexSwappedFirst)
}

// lastRewrite returns the command that last replaced the TOAST table. For a leaf without one, it
// returns the last update of the pg_class row, which is not earlier than the last rewrite.
func (r Relation) lastRewrite() Command {
	if r.Toast == 0 {
		return r.History.Altered
	}
	return r.History.ToastCreated
}

// mayHaveBeenUnlogged reports whether the catalog fails to rule out SET UNLOGGED or SET LOGGED as
// the last rewrite of the leaf since previous.
func (c *Catalog) mayHaveBeenUnlogged(previous *Fingerprint, r Relation) bool {
	stored, known := previous.leaf(r.OID)
	sequenceComparable := c.Sequence.File != 0 && c.Sequence.Version == previous.Sequence.Version
	switch {
	case !known && r.History.Unlogged:
		return true
	case !known && r.keepsOriginalRows(),
		known && (stored.Storage == r.Toast || stored.Storage == r.File),
		r.Entry != 0 && r.Entry == stored.Entry:
		return false
	case r.Detached && c.age(r.lastRewrite().XID) < c.age(r.History.OldestColumnXID):
		// The rewrite followed DETACH PARTITION.
		return false
	case sequenceComparable && c.Sequence.File == previous.Sequence.File:
		return false
	case sequenceComparable:
		// The sequence was rewritten too, which no column change or repack does.
		return true
	}
	return !r.wasRepacked() && !c.isColumnRewrite(previous, r.lastRewrite())
}

// isColumnRewrite reports whether ALTER COLUMN TYPE or ADD COLUMN accounts for a rewrite.
func (c *Catalog) isColumnRewrite(previous *Fingerprint, rewrite Command) bool {
	// A column change updates the catalog before it rewrites, and it rewrites every leaf.
	if rewrite.CID <= firstRewriteCID || slices.ContainsFunc(c.Relations, func(r Relation) bool {
		stored, known := previous.leaf(r.OID)
		return known && !r.Detached && stored.Storage == r.storage()
	}) {
		return false
	}
	return slices.ContainsFunc(c.Columns, func(column CatalogColumn) bool {
		stored, known := previous.Columns[column.Number]
		written := column.Written
		precedesInTransaction := written.XID == rewrite.XID && written.CID < rewrite.CID
		switch {
		case written.XID == c.Created.XID:
			return false
		case !known:
			// DROP COLUMN has overwritten the version of a column that was added and dropped since previous.
			return precedesInTransaction || column.Type == 0 && c.age(written.XID) <= c.age(rewrite.XID)
		case column.Type == 0:
			return false
		case column.Type != stored.Type:
			// A later command, such as SET DEFAULT, may have written the column again.
			return c.age(written.XID) <= c.age(rewrite.XID)
		}
		// ALTER COLUMN TYPE with USING and the same type writes the row without changing it.
		return precedesInTransaction && column.Definition == stored.Definition
	})
}
