package replication

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/fault"
)

// Table is an outbox as the catalog has it now. Its Relation holds the columns
// that pgoutput would send, which include the stored generated ones if the publication
// has publish_generated_columns.
type Table struct {
	decoder.Relation
	Partitioned, IsPartition bool
	// Unlogged names the table or one of its partitions if that writes no WAL.
	Unlogged string
	// Inherited is set if other tables inherit from it in the old way, without partitioning.
	Inherited bool
	// Partitions lists all descendants.
	Partitions []uint32
	// Preset names the columns that are set in every new row, and so can be no poller's mark.
	Preset []string
	// Attributes holds every column that the table has had, indexed by attnum - 1.
	Attributes []Attribute
}

// Attribute is a row of pg_attribute. A dropped one has no name.
type Attribute struct {
	Name               string
	Dropped, Generated bool
}

// SQL returns the table's quoted name.
func (t *Table) SQL() string { return Quote(t.Schema, t.Name) }

const identifier = `"(?:[^"]|"")+"|[^".]+`

var tableName = regexp.MustCompile(`^(?:(` + identifier + `)\.)?(` + identifier + `)$`)

// SplitName splits SCHEMA.NAME, where either part may be quoted and the schema omitted.
func SplitName(qualified string) (schema, name string, err error) {
	parts := tableName.FindStringSubmatch(strings.TrimSpace(qualified))
	if parts == nil {
		return "", "", fault.New(fault.Usage, "%q is not a table name", qualified).Fix("write it as SCHEMA.NAME")
	}
	return unquote(parts[1]), unquote(parts[2]), nil
}

// FindTable returns the table of that name, or nil. The exact spelling wins over
// another case.
func (db *DB) FindTable(ctx context.Context, qualified string) (*Table, error) {
	schema, name, err := SplitName(qualified)
	if err != nil {
		return nil, err
	}
	var oid uint32
	err = db.QueryRow(ctx, `
		SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		WHERE c.relkind IN ('r', 'p') AND lower(c.relname) = lower($2::name)
		  AND CASE WHEN $1 = '' THEN pg_table_is_visible(c.oid) ELSE lower(n.nspname) = lower($1::name) END
		ORDER BY c.relname = $2 DESC, n.nspname = $1 DESC, c.relname DESC LIMIT 1`, schema, name).Scan(&oid)
	if found, err := Optional(&oid, err); found == nil {
		return nil, err
	}
	return db.Table(ctx, oid)
}

// Table returns the table with that OID, or nil. It takes no lock on the table itself.
func (db *DB) Table(ctx context.Context, oid uint32) (*Table, error) {
	t := Table{OID: oid}
	err := db.QueryRow(ctx, `
		WITH RECURSIVE tree(oid) AS (
			SELECT $1::oid UNION ALL SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid
		), family AS (SELECT c.oid, c.relkind, c.relpersistence FROM tree JOIN pg_class c USING (oid))
		SELECT n.nspname, c.relname, c.relkind = 'p', c.relispartition,
		       coalesce((SELECT min(oid::regclass::text) FROM family WHERE relkind <> 'p' AND (relpersistence <> 'p' OR relkind = 'f')), ''),
		       c.relkind = 'r' AND EXISTS (SELECT FROM family WHERE oid <> $1),
		       array(SELECT oid FROM family WHERE oid <> $1),
		       array(SELECT attname::text FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
		             WHERE attrelid = c.oid AND attnum > 0 AND CASE atttypid WHEN 'bool'::regtype THEN pg_get_expr(adbin, 0) = 'true'
		                                                        ELSE attnotnull OR atthasdef END),
		       (SELECT coalesce(json_agg(json_build_object('name', attname, 'modifier', atttypmod, 'type', (
		                WITH RECURSIVE base(oid, depth) AS (
		                    SELECT atttypid, 0 UNION ALL
		                    SELECT typbasetype, depth + 1 FROM pg_type JOIN base USING (oid) WHERE typbasetype <> 0)
		                SELECT oid::int8 FROM base ORDER BY depth DESC LIMIT 1)) ORDER BY attnum), '[]')
		        FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND (attgenerated = ''
		             OR attgenerated = 's' AND EXISTS (SELECT FROM pg_publication p WHERE pubname = $2 AND to_jsonb(p)->>'pubgencols' = 's'))),
		       (SELECT coalesce(json_agg(json_build_object('Name', CASE WHEN NOT attisdropped THEN attname END, 'Dropped', attisdropped,
		                                                   'Generated', attgenerated <> '') ORDER BY attnum), '[]')
		        FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0)
		FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = $1 AND c.relkind IN ('r', 'p')`, oid, db.conf.Publication,
	).Scan(&t.Schema, &t.Name, &t.Partitioned, &t.IsPartition, &t.Unlogged, &t.Inherited, &t.Partitions, &t.Preset, &t.Columns, &t.Attributes)
	return Optional(&t, err)
}

// WaitForDDL returns once no transaction that has altered the table is still in progress,
// or fails after the pool's lock_timeout. pg_relation_size takes the lock without any privilege.
func (db *DB) WaitForDDL(ctx context.Context, t *Table) error {
	if _, err := db.Exec(ctx, `SELECT pg_relation_size($1::oid)`, t.OID); err != nil {
		return fmt.Errorf("wait for the migration of table %s to end: %w", t, err)
	}
	return nil
}

// CheckLogged fails if some of the table's inserts could never appear in the stream as its own.
func (t *Table) CheckLogged() error {
	switch {
	case t.Unlogged != "":
		return fault.New(fault.Setup, "%s is unlogged or foreign, so its inserts are not in the WAL", t.Unlogged).
			Fix("ALTER TABLE %s SET LOGGED;", t.Unlogged)
	case t.Inherited:
		return fault.New(fault.Setup, "other tables inherit from %s, and their rows would be missed", t).
			Fix("use declarative partitioning, or name the child tables instead")
	}
	return nil
}

// MissingTable explains a table that was not found, with the ones that look like outboxes.
func (db *DB) MissingTable(ctx context.Context, name string) error {
	rows, _ := db.Query(ctx, `
		SELECT format('%I.%I', nspname, relname) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		WHERE relkind IN ('r', 'p') AND NOT relispartition AND nspname !~ '^(pg_|information_schema$|walpost$)'
		  AND (relname ~* 'outbox|event' OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND lower(attname) = 'payload'))
		ORDER BY relname !~* 'outbox', 1 LIMIT 10`)
	candidates, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		return fmt.Errorf("look for outbox tables: %w", err)
	}
	if len(candidates) == 0 {
		return fault.New(fault.Usage, "table %s does not exist, and no other looks like an outbox", name).
			Fix("create a standard one with `walpost init`, or name yours with --table, or check the database in the URL")
	}
	return fault.New(fault.Usage, "table %s does not exist; these look like outboxes: %s", name, strings.Join(candidates, ", ")).
		Fix("name one with --table, create a standard one with `walpost init`, or put this in walpost.yaml:\ntables: [%q]", candidates[0])
}

// Rows picks and orders rows of a table.
type Rows struct {
	Table *Table
	// Where is an SQL condition, or empty for every row. OrderBy may be empty.
	Where, OrderBy string
}

func (r Rows) from() string {
	if r.Where == "" {
		return " FROM " + r.Table.SQL()
	}
	// The line break ends a trailing comment in the user's condition.
	return " FROM " + r.Table.SQL() + " WHERE (" + r.Where + "\n)"
}

// Any reports whether there is such a row.
func (db *DB) Any(ctx context.Context, r Rows) (found bool, err error) {
	err = db.scanYielding(ctx, "SELECT EXISTS (SELECT"+r.from()+")", &found)
	return found, db.readFault(r, err)
}

// Count returns the number of such rows.
func (db *DB) Count(ctx context.Context, r Rows) (n int64, err error) {
	err = db.scanYielding(ctx, "SELECT count(*)"+r.from(), &n)
	return n, db.readFault(r, err)
}

var errLayoutChanged = errors.New("a migration changed the table's columns after walpost read the catalog; try again")

// checkFields fails unless a result starts with t's Columns. A query names them, and a
// name may have passed to another column since t was read.
func (t *Table) checkFields(fields []pgconn.FieldDescription) error {
	for i, field := range fields[:min(len(fields), len(t.Columns))] {
		index := int(field.TableAttributeNumber) - 1
		if field.TableOID == t.OID && (index >= len(t.Attributes) || t.Attributes[index].Name != t.Columns[i].Name) {
			return fmt.Errorf("read column %q of table %s: %w", t.Columns[i].Name, t, errLayoutChanged)
		}
	}
	return nil
}

func (db *DB) readFault(r Rows, err error) error {
	if err == nil {
		return nil
	}
	err = fmt.Errorf("read table %s: %w", r.Table, err)
	switch role := Quote(db.Config().ConnConfig.User); {
	case HasCode(err, CodeInsufficientPrivilege):
		return fault.New(fault.Setup, "%w", err).
			Fix("GRANT USAGE ON SCHEMA %s TO %s; GRANT SELECT ON %s TO %s; and under row security: ALTER ROLE %s BYPASSRLS;",
				Quote(r.Table.Schema), role, r.Table.SQL(), role, role)
	case r.Where == "" && HasCode(err, codeUndefinedColumn):
		return fmt.Errorf("%w; %w", err, errLayoutChanged)
	case hasClass(err, "42"), hasClass(err, "22"):
		return fault.New(fault.Usage, "%w", err).Fix("correct the condition: %s", r.Where)
	}
	return err
}
