// Package postgres reads the catalog of the source database.
package postgres

// Fingerprint is the state of the catalog rows that decide whether pgoutput sends an insert into one outbox.
// It is stored as JSON. The fields that repeat for each column or partition have one-letter keys.
type Fingerprint struct {
	// Memberships identifies each set of catalog rows that includes the table in the publication.
	// A membership that two fingerprints share existed at all times between them.
	Memberships []string `json:"memberships,omitempty"`
	// TableVersion is the xmin of the table's pg_class row.
	TableVersion uint32 `json:"table_version,omitzero"`
	// Columns is keyed by attnum.
	Columns map[int16]Column `json:"columns,omitempty"`
	// Leaves is keyed by OID. A table that is not partitioned is its own only leaf.
	Leaves map[uint32]Leaf `json:"leaves,omitempty"`
	// Sequence is zero unless the table owns a sequence whose persistence follows the table's.
	Sequence Sequence `json:"sequence,omitzero"`
	// EntryCounters is zero unless the publication can have an EXCEPT clause.
	EntryCounters EntryCounters `json:"entry_counters,omitzero"`

	// Catalog is the reading from which the fingerprint was derived. It is nil in a stored fingerprint.
	Catalog *Catalog `json:"-"`
	// Predecessor is the current fingerprint of the table that this table replaced, if that table still exists.
	Predecessor *Fingerprint `json:"-"`
}

// Column is a row of pg_attribute.
type Column struct {
	// Type is a hash of atttypid and atttypmod, or 0 for a dropped column.
	Type uint32 `json:"t"`
	// Definition is a hash of the name, privileges and other settings that ALTER COLUMN TYPE keeps.
	Definition uint32 `json:"d"`
	// Options is a hash of attoptions. Recent releases keep pg_attver there, which ALTER COLUMN TYPE
	// changes for the altered column and for every later one.
	Options uint32 `json:"o,omitzero"`
	// Version is the row's xmin.
	Version uint32 `json:"v"`
}

// Leaf is a relation that stores rows of the outbox.
type Leaf struct {
	// Attachment is the sum of the xmin values of the pg_inherits rows between the leaf and the outbox.
	Attachment uint32 `json:"a,omitzero"`
	// Storage is reltoastrelid, or relfilenode if there is no TOAST table. SET UNLOGGED and SET LOGGED
	// replace both. VACUUM FULL, CLUSTER, TRUNCATE and SET TABLESPACE keep reltoastrelid.
	Storage uint32 `json:"s"`
	// Entry is the OID of the leaf's own row in pg_publication_rel. While it exists, Postgres refuses SET UNLOGGED.
	Entry uint32 `json:"e,omitzero"`
	// UncheckedBefore is the command that made the leaf part of the outbox, until a scan has shown
	// that no row of the leaf precedes that command.
	UncheckedBefore Command `json:"u,omitzero"`
	// HasEarlierRows is set if the scan found such a row.
	HasEarlierRows bool `json:"-"`
	// ScanTimedOut is set if the scan did not finish, so the leaf may have such a row.
	ScanTimedOut bool `json:"-"`
}

// Sequence is a sequence that the table owns. From Postgres 15, SET UNLOGGED and SET LOGGED rewrite it.
type Sequence struct {
	// File is its relfilenode.
	File uint32 `json:"file"`
	// Version changes with ALTER SEQUENCE, which can also rewrite the sequence or end the ownership.
	Version uint32 `json:"version"`
}

// Fingerprint derives the fingerprint to store. previous is the stored fingerprint, or nil.
// If replacement is set, previous describes another table, which this table has replaced.
func (c *Catalog) Fingerprint(previous *Fingerprint, replacement bool) *Fingerprint {
	f := &Fingerprint{
		Memberships: c.Membership().IDs, Columns: map[int16]Column{}, Leaves: map[uint32]Leaf{},
		TableVersion: c.Altered.XID, Sequence: c.Sequence, Catalog: c,
	}
	for _, column := range c.Columns {
		f.Columns[column.Number] = column.Column()
	}
	if previous != nil {
		f.EntryCounters = previous.EntryCounters
	}
	f.EntryCounters = f.EntryCounters.advance(c.Entries)

	// A path is the pg_inherits rows from the outbox to a relation. Relations lists parents first.
	type path struct {
		attachment uint32
		latest     Command
	}
	var rootPath path
	if replacement {
		rootPath.latest = c.latest(c.Named, c.Membership().Since)
	}
	paths := map[uint32]path{}
	for _, r := range c.Relations {
		if r.Detached {
			continue
		}
		p := rootPath
		if r.Parent != 0 {
			p = path{paths[r.Parent].attachment + r.Attached.XID, c.latest(paths[r.Parent].latest, r.Attached)}
		}
		if paths[r.OID] = p; !r.IsLeaf {
			continue
		}
		leaf := Leaf{Attachment: p.attachment, Storage: r.storage(), Entry: r.Entry}
		stored, known := previous.leaf(r.OID)
		switch {
		case known:
			leaf.UncheckedBefore = stored.UncheckedBefore
		case previous == nil && !replacement:
			// The backfill decides about the rows that exist at the first start.
		case !r.History.CreatedAsPartition || p.latest != r.Attached:
			leaf.UncheckedBefore = p.latest
		}
		f.Leaves[r.OID] = leaf
	}
	return f
}

// leaf looks up a leaf in f, which may be nil.
func (f *Fingerprint) leaf(oid uint32) (leaf Leaf, found bool) {
	if f != nil {
		leaf, found = f.Leaves[oid]
	}
	return leaf, found
}
