package debezium

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/walpost/walpost/decoder"
)

// Querier reads the catalog; *pgxpool.Pool is one. Its sessions must print values
// as the stream does, since a column's default is read as text.
type Querier interface {
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
}

// facts is what Debezium puts in a schema and pgoutput does not send.
type facts struct {
	NotNull bool
	// Default is an SQL expression, or empty.
	Default  string
	TypeName string
	// Domain is set when the column's declared type is one.
	Domain bool
	// Labels is nil unless the type is an enum.
	Labels []string
	// Replaced is set if the column has since been dropped or given another type.
	Replaced bool
}

// The catalog is newer than the row, as it is for Debezium. A column that has
// since been dropped counts as nullable, with no default. A type that has since been
// dropped takes the labels of the enum that replaced it.
const factsQuery = `
SELECT coalesce(a.attnotnull, false),
       coalesce(CASE WHEN a.attgenerated = '' THEN pg_catalog.pg_get_expr(d.adbin, d.adrelid) END, ''),
       coalesce(base.typname::text, c.type::text),
       coalesce(declared.typtype = 'd', false),
       (SELECT array_agg(enumlabel::text ORDER BY enumsortorder) FROM pg_catalog.pg_enum
        WHERE enumtypid = coalesce(base.oid, nullif(declared.typbasetype, 0), declared.oid)),
       sent.oid IS NULL OR declared.oid IS NULL OR sent.oid NOT IN (declared.oid, declared.typbasetype)
FROM unnest($2::text[], $3::oid[]) WITH ORDINALITY AS c (name, type, place)
LEFT JOIN pg_catalog.pg_attribute a ON a.attrelid = $1 AND a.attname = c.name AND NOT a.attisdropped
LEFT JOIN pg_catalog.pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum
LEFT JOIN pg_catalog.pg_type declared ON declared.oid = a.atttypid
LEFT JOIN pg_catalog.pg_type sent ON sent.oid = c.type
LEFT JOIN pg_catalog.pg_type base ON base.oid = CASE sent.typtype WHEN 'd' THEN sent.typbasetype ELSE sent.oid END
ORDER BY c.place`

func readFacts(ctx context.Context, db Querier, rel *decoder.Relation) ([]facts, error) {
	names, types := make([]string, len(rel.Columns)), make([]uint32, len(rel.Columns))
	for i, c := range rel.Columns {
		names[i], types[i] = c.Name, c.Type
	}
	rows, err := db.Query(ctx, factsQuery, rel.OID, names, types)
	var all []facts
	if err == nil {
		all, err = pgx.CollectRows(rows, pgx.RowToStructByPos[facts])
	}
	if err != nil {
		return nil, fmt.Errorf("read the columns of %s: %w", rel, err)
	}
	return all, nil
}

var (
	literalDefault  = regexp.MustCompile(`'([^']*(?:''[^']*)*)'`)
	functionDefault = regexp.MustCompile(`^\(?[A-Za-z0-9_.]+\(.*\)`)
	clockDefaults   = []string{"current_timestamp", "current_time", "current_date", "localtime", "localtimestamp"}
)

// standIns replace a default that is computed. Debezium reads defaults of these types alone, and of enums.
var standIns = map[uint32]string{
	pgtype.BoolOID: "false", pgtype.Int2OID: "0", pgtype.Int4OID: "0", pgtype.Int8OID: "0",
	pgtype.Float4OID: "0", pgtype.Float8OID: "0", pgtype.NumericOID: "0.0",
	pgtype.TextOID: "", pgtype.VarcharOID: "", pgtype.BPCharOID: "", pgtype.XMLOID: "",
	pgtype.JSONOID: "{}", pgtype.JSONBOID: "{}", pgtype.UUIDOID: "00000000-0000-0000-0000-000000000000",
	pgtype.DateOID: "1970-01-01", pgtype.TimestampOID: "1970-01-01 00:00:00", pgtype.TimestamptzOID: "1970-01-01 00:00:00+00",
}

// defaultText returns the value that Debezium takes for the column's default, or nil.
func (f facts) defaultText(oid uint32) []byte {
	standIn, known := standIns[oid]
	computed := functionDefault.MatchString(f.Default) || slices.Contains(clockDefaults, strings.ToLower(f.Default))
	literal := literalDefault.FindStringSubmatch(f.Default)
	switch {
	case f.Default == "" || f.Domain || strings.HasPrefix(f.Default, "NULL::"):
		return nil
	case !known && (f.Labels == nil || computed || literal == nil):
		return nil
	case computed:
		return []byte(standIn)
	case literal != nil:
		return []byte(strings.ReplaceAll(literal[1], "''", "'"))
	}
	return []byte(f.Default)
}
