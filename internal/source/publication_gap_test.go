package source

import (
	"testing"

	"github.com/walpost/walpost/internal/postgres"
	"github.com/walpost/walpost/internal/store"
	"github.com/walpost/walpost/replication"
)

func TestRowOfFormat1IsJudgedByItsEntryAndPublicationVersion(t *testing.T) {
	for name, c := range map[string]struct {
		entry, publicationVersion uint32
		expected                  store.GapKind
	}{
		"unchanged":           {entry: 10, publicationVersion: 5},
		"table added again":   {entry: 11, publicationVersion: 5, expected: store.TableUnpublished},
		"publication altered": {entry: 10, publicationVersion: 6, expected: store.PublicationAltered},
		"both":                {entry: 11, publicationVersion: 6, expected: store.TableUnpublished},
	} {
		row := &store.Slot{Sources: store.Sources{PublicationOID: 1, PublicationVersion: 5, Tables: []store.Table{{OID: 2, Entry: 10}}}}
		// The leaf was rewritten, which a row of format 1 has no evidence to judge.
		catalog := postgres.Catalog{
			Ancestry:  []postgres.Ancestor{{OID: 2, Entry: c.entry}},
			Relations: []postgres.Relation{{OID: 2, IsLeaf: true, File: 3, Toast: 4}},
		}
		gap := findPublicationGap(State{
			Row: row, Publication: &replication.Publication{OID: 1, Inserts: true, Version: c.publicationVersion},
			Outboxes: []Outbox{{
				Table: &replication.Table{OID: 2}, Recorded: &row.Sources.Tables[0],
				Membership: replication.Membership{Published: true, Entry: c.entry}, Fingerprint: catalog.Fingerprint(nil, false),
			}},
		})
		var kind store.GapKind
		if gap != nil {
			kind = gap.Kind
		}
		if kind != c.expected {
			t.Errorf("%s: gap is %q, expected %q", name, kind, c.expected)
		}
	}
}
