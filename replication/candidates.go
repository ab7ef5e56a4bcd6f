package replication

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/walpost/walpost/decoder"
)

// Candidate is a user's table, without its columns.
type Candidate struct {
	decoder.Relation
	// SentAs is the quoted name of the table that its rows arrive under: its own, or its root's.
	SentAs string
}

// Candidates lists the tables as the publication would send them, or as walpost's
// own would if p is nil. With onlyPublished it leaves out those that p lacks.
func (db *DB) Candidates(ctx context.Context, p *Publication, onlyPublished bool) ([]Candidate, error) {
	viaRoot, within := true, ""
	if p != nil {
		if viaRoot = p.ViaRoot; onlyPublished {
			within = p.Name
		}
	}
	rows, _ := db.Query(ctx, `
		SELECT c.oid, n.nspname, c.relname, format('%I.%I', sn.nspname, s.relname)
		FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		JOIN pg_class s ON s.oid = CASE WHEN $1 AND c.relispartition THEN pg_partition_root(c.oid) ELSE c.oid END
		JOIN pg_namespace sn ON sn.oid = s.relnamespace
		WHERE (c.relkind = 'r' OR c.relkind = 'p' AND $1) AND n.nspname !~ '^(pg_|information_schema$)'
		  AND ($2 = '' OR s.oid IN (SELECT relid FROM pg_publication p, pg_get_publication_tables(p.pubname::text) WHERE p.pubname = $2))
		ORDER BY 4`, viaRoot, within)
	candidates, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (c Candidate, err error) {
		err = row.Scan(&c.OID, &c.Schema, &c.Name, &c.SentAs)
		return c, err
	})
	if err != nil {
		return nil, fmt.Errorf("list the database's tables: %w", err)
	}
	return candidates, nil
}
