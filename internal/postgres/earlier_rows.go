package postgres

import "fmt"

// EarlierRowsSQL returns a query for whether leaf r has a row that may have been inserted before the command
// boundary. from is "TABLE WHERE CONDITION" and must cover the leaf, which must have at least one page.
// With includeDeleted, the result is also true if there is evidence of a deleted row.
func (r Relation) EarlierRowsSQL(from string, boundary Command, includeDeleted bool) string {
	const xmin = "xmin::text::int8"
	condition := fmt.Sprintf("%s = %d AND cmin::text::int8 <= %d", xmin, boundary.XID, boundary.CID)
	// If one transaction created and attached the leaf, no other transaction could write to it in between.
	if r.History.Created.XID != boundary.XID {
		// A later row's xmin lies between the boundary and the snapshot's xmax, modulo 2^32.
		condition += fmt.Sprintf(" OR (%[1]s - %[2]d) & 4294967295 > (SELECT (pg_snapshot_xmax(pg_current_snapshot())::text::int8 - %[2]d) & 4294967295)",
			xmin, boundary.XID)
	}
	// A rewrite replaces the xmin of every row that it copies.
	if !r.keepsOriginalRows() {
		condition += fmt.Sprintf(" OR %s = %d", xmin, r.lastRewrite().XID)
	}
	rows := fmt.Sprintf("FROM %s AND tableoid = %d", from, r.OID)
	sql := fmt.Sprintf("SELECT EXISTS (SELECT %s AND (%s))", rows, condition)
	if includeDeleted {
		// The first insert takes the first line pointer. VACUUM can free it, but the statistics keep the count.
		sql += fmt.Sprintf(" OR NOT EXISTS (SELECT %[1]s AND ctid = '(0,1)') OR pg_stat_get_tuples_inserted(%[2]d) > (SELECT count(*) %[1]s)", rows, r.OID)
	}
	return sql
}
