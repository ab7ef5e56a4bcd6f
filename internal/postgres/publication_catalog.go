package postgres

import (
	"cmp"
	"context"
	_ "embed" // for publication_catalog.sql
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5"
)

// Querier runs a query that returns one row.
type Querier interface {
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// Command identifies the SQL command that wrote a row: the row's xmin and cmin.
type Command struct {
	XID uint32 `json:"xid"`
	// CID is unknownCID if an update or delete, even one that rolled back, has overwritten cmin.
	CID int64 `json:"cid"`
}

const unknownCID = 1 << 32

// Catalog is what one snapshot shows of a table, its ancestors, its partitions and a publication.
type Catalog struct {
	// Name is SCHEMA.NAME, unquoted.
	Name string
	// NextXID is greater, modulo 2^32, than every transaction ID that the snapshot sees.
	NextXID uint32
	// Created is the CREATE TABLE command. Named is the last change of the table's name, schema or owner.
	Created, Named Command
	// Altered is the last update of the table's pg_class row.
	Altered     Command
	Partitioned bool

	AllTables, AllSequences, ViaRoot bool
	// CanPublishParent is set if the publication covers all tables, a schema or another partitioned table.
	CanPublishParent bool
	// Exclusions lists the tables of the publication's EXCEPT clause.
	Exclusions []Exclusion
	// Ancestry starts with the table itself and ends with the root of its partition tree.
	Ancestry []Ancestor
	Columns  []CatalogColumn
	// Relations has the table, then its descendants, parents first, then the leaves that were detached.
	Relations []Relation
	Sequence  Sequence
	// Entries is zero unless the publication can have an EXCEPT clause.
	Entries EntryStatistics
}

// Exclusion is a table in a publication's EXCEPT clause.
type Exclusion struct {
	OID uint32
	// SQL is its quoted name.
	SQL string
}

// CatalogColumn is a Column with its attnum and the command that last wrote it.
type CatalogColumn struct {
	Number                    int16
	Type, Definition, Options uint32
	Written                   Command
	// HasGrants is set if attacl is not null.
	HasGrants bool
}

// Column returns the part that a fingerprint stores.
func (c CatalogColumn) Column() Column {
	return Column{Type: c.Type, Definition: c.Definition, Options: c.Options, Version: c.Written.XID}
}

// Relation is the table or one of its descendants.
type Relation struct {
	OID, Parent uint32
	Name        string
	IsLeaf      bool
	// Detached is set for a leaf of the previous fingerprint that is no longer a descendant.
	Detached bool
	// Attached wrote its pg_inherits row.
	Attached           Command
	File, Toast, Entry uint32
	// History is read only for a leaf that is new, unchecked or rewritten since the previous fingerprint.
	History History
}

func (r Relation) storage() uint32 { return cmp.Or(r.Toast, r.File) }

// History is the evidence of how a leaf was created and last rewritten.
type History struct {
	// Created is the CREATE TABLE command, and Altered the last update of the pg_class row.
	Created, Altered Command
	Unlogged         bool
	// CreatedAsPartition is set if a column's row dates from Created. ATTACH PARTITION updates every column.
	CreatedAsPartition bool
	// OldestColumnXID is the least recent xmin of the columns. DETACH PARTITION updates every column.
	OldestColumnXID uint32
	// ToastCreated created the TOAST table, and ToastLinked wrote the pg_depend row that links it to the leaf.
	ToastCreated, ToastLinked Command
	// IndexSwappedFirst is set if the command sequence between ToastCreated and ToastLinked updated an index of the leaf.
	IndexSwappedFirst bool
}

//go:embed publication_catalog.sql
var catalogSQL string

// The placeholders of catalogSQL. Postgres 14 has no pg_publication_namespace.
var (
	catalogSQL15 = expandCatalogSQL(`pg_publication_namespace`)
	catalogSQL14 = expandCatalogSQL(`(SELECT 0::oid AS oid, 0::oid AS pnpubid, 0::oid AS pnnspid WHERE false)`)
)

// commandPlaceholder matches {command ALIAS}, which stands for the Command that wrote the row ALIAS.
var commandPlaceholder = regexp.MustCompile(`\{command (\w+)\}`)

func expandCatalogSQL(schemaEntries string) string {
	command := fmt.Sprintf(`json_build_object('xid', $1.xmin::text::int8, 'cid', `+
		`CASE WHEN $1.xmax::text <> '0' THEN %d ELSE $1.cmin::text::int8 END)`, unknownCID)
	return strings.ReplaceAll(commandPlaceholder.ReplaceAllString(catalogSQL, command), "{schema_entries}", schemaEntries)
}

// CatalogQuery selects what ReadCatalog reads.
type CatalogQuery struct {
	ServerMajor              int
	PublicationOID, TableOID uint32
	// Previous is the table's stored fingerprint, or nil.
	Previous *Fingerprint
}

// ReadCatalog returns nil if the table or the publication does not exist. It reads the catalog in
// one statement, so it sees a DDL transaction entirely or not at all. It locks no user table.
func ReadCatalog(ctx context.Context, db Querier, q CatalogQuery) (*Catalog, error) {
	var oids, storage []uint32
	if q.Previous != nil {
		for oid, leaf := range q.Previous.Leaves {
			if leaf.UncheckedBefore != (Command{}) {
				leaf.Storage = 0 // matches no relation, so that the leaf's History is read
			}
			oids, storage = append(oids, oid), append(storage, leaf.Storage)
		}
	}
	var catalog Catalog
	var inserted, deleted int64
	var err error
	if q.ServerMajor >= 19 {
		// The counters are read first, so that they include no transaction that the snapshot does not see.
		err = db.QueryRow(ctx, `SELECT pg_stat_get_tuples_inserted(t), pg_stat_get_tuples_deleted(t)
			FROM CAST('pg_catalog.pg_publication_rel' AS regclass) t`).Scan(&inserted, &deleted)
	}
	sql := catalogSQL15
	if q.ServerMajor == 14 {
		sql = catalogSQL14
	}
	if err == nil {
		err = db.QueryRow(ctx, sql, q.PublicationOID, q.TableOID, oids, storage).Scan(&catalog)
	}
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("read the publication state of the table with OID %d: %w", q.TableOID, err)
	}
	if catalog.Entries.Enabled {
		catalog.Entries.Inserted, catalog.Entries.Deleted = inserted, deleted
	}
	return &catalog, nil
}

// age is the number of transaction IDs assigned since xid.
func (c *Catalog) age(xid uint32) uint32 { return c.NextXID - xid }

// latest returns the later of two commands. The zero Command precedes all others.
func (c *Catalog) latest(a, b Command) Command {
	if b.XID == 0 || a.XID != 0 && (c.age(a.XID) < c.age(b.XID) || a.XID == b.XID && a.CID > b.CID) {
		return a
	}
	return b
}
