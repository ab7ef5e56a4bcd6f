package replication

import (
	"context"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/walpost/walpost/internal/fault"
)

// Publication is a row of pg_publication.
type Publication struct {
	Name                        string
	OID                         uint32
	AllTables, Inserts, ViaRoot bool
	// Version changes whenever the row is written, even back to what it was.
	Version uint32
}

// Publication returns the publication of that name, or nil.
func (db *DB) Publication(ctx context.Context, name string) (*Publication, error) {
	p := Publication{Name: name}
	err := db.QueryRow(ctx, `SELECT oid, puballtables, pubinsert, pubviaroot, xmin FROM pg_publication WHERE pubname = $1`, name).
		Scan(&p.OID, &p.AllTables, &p.Inserts, &p.ViaRoot, &p.Version)
	return Optional(&p, err)
}

// CreatePublicationSQL publishes inserts alone. With updates or deletes, those
// statements would fail in the application on a table without a replica identity.
func CreatePublicationSQL(name string, tables []string) string {
	sql := "CREATE PUBLICATION " + Quote(name)
	if len(tables) > 0 {
		sql += " FOR TABLE " + strings.Join(tables, ", ")
	}
	return sql + " WITH (publish = 'insert', publish_via_partition_root = true)"
}

// Membership is how a publication covers one table.
type Membership struct {
	// Published is set if the table's inserts arrive under its own name.
	Published bool
	// Entry is the OID of the table's row in pg_publication_rel, or 0 if it is not
	// listed by name. Removing and adding the table again changes it.
	Entry uint32
	// Filtered is set if a row filter or a column list hides part of the table.
	Filtered bool
	// SentAsAncestor is set if the inserts arrive under the name of a partitioned table above the table.
	SentAsAncestor bool
	// ExcludedOID is the table or its root if the publication's EXCEPT clause names it, and otherwise 0.
	ExcludedOID uint32
	// KeptExclusions holds the quoted names that stay in the EXCEPT clause after the repair.
	KeptExclusions []string
	// AllSequences is set if the publication is FOR ALL SEQUENCES, which the repair must repeat.
	AllSequences bool
}

// Repairs returns the statements after which the publication sends every insert of the table.
func (p *Publication) Repairs(t *Table, m Membership) (sql []string) {
	alter := "ALTER PUBLICATION " + Quote(p.Name)
	if !p.Inserts {
		sql = append(sql, alter+" SET (publish = 'insert')")
	}
	if t.Partitioned && !p.ViaRoot {
		sql = append(sql, alter+" SET (publish_via_partition_root = true)")
	}
	if m.ExcludedOID != 0 {
		objects := " SET ALL TABLES"
		if len(m.KeptExclusions) > 0 {
			objects += " EXCEPT (TABLE ONLY " + strings.Join(m.KeptExclusions, ", ONLY ") + ")"
		}
		if m.AllSequences {
			objects += ", ALL SEQUENCES"
		}
		sql = append(sql, alter+objects)
	}
	if m.Filtered {
		sql = append(sql, alter+" DROP TABLE "+t.SQL())
	}
	if m.Filtered || !m.Published && m.Entry == 0 && !p.AllTables && !m.SentAsAncestor {
		sql = append(sql, alter+" ADD TABLE "+t.SQL())
	}
	return sql
}

// Check fails unless the publication sends every insert of the table.
func (p *Publication) Check(t *Table, m Membership) error {
	var what string
	switch {
	case !p.Inserts:
		what = "does not publish inserts into"
	case m.Filtered:
		what = "has a row filter or a column list on"
	case m.ExcludedOID != 0:
		what = "has an EXCEPT clause, so it does not publish"
	case !m.Published:
		what = "does not include"
	default:
		return nil
	}
	f := fault.New(fault.Usage, "publication %q %s table %s", p.Name, what, t)
	if repairs := p.Repairs(t, m); len(repairs) > 0 {
		return f.Fix("%s;", strings.Join(repairs, "; "))
	}
	return f.Fix("name the partitioned table that it belongs to")
}

// ListedTables returns the tables that the publication lists by name.
func (db *DB) ListedTables(ctx context.Context, p *Publication) ([]uint32, error) {
	rows, _ := db.Query(ctx, `SELECT prrelid FROM pg_publication_rel WHERE prpubid = $1`, p.OID)
	return pgx.CollectRows(rows, pgx.RowTo[uint32])
}
