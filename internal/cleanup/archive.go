package cleanup

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/replication"
)

// findArchive returns the outbox's archive table, once it is known to take every column,
// or nil if rows are not archived.
func (v *view) findArchive(ctx context.Context, outbox *replication.Table) (*replication.Table, error) {
	if v.Config.Cleanup.Archive == "" {
		return nil, nil
	}
	role := replication.Quote(v.Server.Role)
	schema, name, err := replication.SplitName(v.Config.Cleanup.Archive)
	if err != nil {
		return nil, fmt.Errorf("cleanup.archive: %w", err)
	}
	quoted := replication.Quote(strings.ReplaceAll(name, "{table}", outbox.Name))
	if schema != "" {
		quoted = replication.Quote(schema) + "." + quoted
	}
	archive, err := v.DB.FindTable(ctx, quoted)
	if err != nil {
		return nil, err
	}
	if archive == nil {
		return nil, fault.New(fault.Setup, "its archive %s does not exist", quoted).
			Fix("CREATE TABLE %s (LIKE %s INCLUDING GENERATED); GRANT INSERT ON %[1]s TO %[3]s;", quoted, outbox.SQL(), role)
	}
	isArchive := func(t *replication.Table) bool {
		return t.OID == archive.OID || slices.Contains(t.Partitions, archive.OID)
	}
	if slices.ContainsFunc(v.Tables(), isArchive) || slices.ContainsFunc(v.readers, func(r reader) bool { return r.known && r.reads(archive) }) {
		return nil, fault.New(fault.Usage, "its archive %s is an outbox, so archived rows would be sent again", archive).
			Fix("name another table in cleanup.archive")
	}
	for _, column := range outbox.Columns {
		if !slices.ContainsFunc(archive.Columns, func(c decoder.Column) bool { return c.Name == column.Name }) {
			return nil, fault.New(fault.Setup, "its archive %s lacks column %q", archive, column.Name).Fix("add the column to it")
		}
	}
	var writable bool
	err = v.DB.QueryRow(ctx, `SELECT has_schema_privilege($1, 'USAGE') AND has_table_privilege($2::oid, 'INSERT')`, archive.Schema, archive.OID).Scan(&writable)
	if err == nil && !writable {
		err = fault.New(fault.Setup, "role %s cannot write its archive %s", role, archive).
			Fix("GRANT USAGE ON SCHEMA %s TO %s; GRANT INSERT ON %s TO %[2]s;", replication.Quote(archive.Schema), role, archive.SQL())
	}
	return archive, err
}
