package postgres

import (
	"fmt"
	"slices"
)

// Ancestor is a table, or a partitioned table above it, with the catalog rows that include it in a publication.
type Ancestor struct {
	OID uint32
	// ChildAttachedXID is the xmin of the pg_inherits row that leads here from the previous element of Catalog.Ancestry.
	ChildAttachedXID uint32
	// Entry is the OID of its row in pg_publication_rel, or 0. A new row filter or column list replaces the row.
	Entry                       uint32
	EntryWritten                Command
	HasRowFilter, HasColumnList bool
	// SchemaEntry is the OID of its schema's row in pg_publication_namespace, or 0.
	SchemaEntry uint32
	// SchemaSet wrote its dependency on the schema: CREATE TABLE, or the last SET SCHEMA.
	SchemaSet Command
}

// Membership is the decision of pgoutput's get_rel_sync_entry for inserts into a table.
type Membership struct {
	// Published is set if the inserts are sent under the table's own name.
	Published bool
	// IDs is Fingerprint.Memberships.
	IDs []string
	// Since is the earliest command from which one of the table's own memberships has applied.
	Since Command
	// Filtered is set if a row filter or a column list applies.
	Filtered bool
	// SentAsAncestor is set if the inserts are sent under the name of a partitioned table above the table.
	SentAsAncestor bool
	// ExcludedOID is the table or its root if the EXCEPT clause names it, and otherwise 0.
	ExcludedOID uint32
}

// Membership follows get_rel_sync_entry and GetTopMostAncestorInPublication of Postgres 14 to 19.
func (c *Catalog) Membership() (m Membership) {
	table, root := c.Ancestry[0], c.Ancestry[len(c.Ancestry)-1]
	// pgoutput ignores the row filter of a table whose schema is in the publication.
	m.Filtered = table.HasColumnList || table.HasRowFilter && table.SchemaEntry == 0
	m.SentAsAncestor = c.ViaRoot && slices.ContainsFunc(c.Ancestry[1:], func(a Ancestor) bool {
		return c.AllTables || a.Entry != 0 || a.SchemaEntry != 0
	})
	if slices.ContainsFunc(c.Exclusions, func(e Exclusion) bool { return e.OID == root.OID }) {
		m.ExcludedOID = root.OID
	}
	switch {
	case m.ExcludedOID != 0, m.SentAsAncestor:
	case c.AllTables:
		m.IDs, m.Since = []string{"all"}, c.Created
	default:
		m.IDs, m.Since = c.listMemberships(), table.EntryWritten
		if table.SchemaEntry != 0 && (table.Entry == 0 || c.latest(m.Since, table.SchemaSet) == m.Since) {
			m.Since = table.SchemaSet
		}
	}
	m.Published = len(m.IDs) > 0 && (c.ViaRoot || !c.Partitioned)
	return m
}

// listMemberships identifies the entries of the table, its ancestors and their schemas.
func (c *Catalog) listMemberships() (ids []string) {
	// The suffix makes a membership through an ancestor end with the attachment to that ancestor.
	suffix := ""
	for i, a := range c.Ancestry {
		if i > 0 {
			suffix += fmt.Sprintf("/%d", a.ChildAttachedXID)
		}
		// An entry whose row filter only the schema's entry overrides does not prove continuity by itself.
		if a.Entry != 0 && (!a.HasRowFilter || a.SchemaEntry == 0) {
			ids = append(ids, fmt.Sprintf("table %d%s", a.Entry, suffix))
		}
		if a.SchemaEntry != 0 {
			ids = append(ids, fmt.Sprintf("schema %d %d%s", a.SchemaEntry, a.SchemaSet.XID, suffix))
		}
	}
	return ids
}
