package source

import (
	"context"
	"fmt"
	"slices"

	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/postgres"
	"github.com/walpost/walpost/internal/store"
	"github.com/walpost/walpost/replication"
)

// maxTableLookups bounds how often readPublicationState resolves a name that DDL keeps reassigning.
const maxTableLookups = 4

// readPublicationState fills in o.Membership and o.Fingerprint. o.Table was read by earlier statements,
// so it is looked up again if a table swap may have committed since.
func (v *Survey) readPublicationState(ctx context.Context, o *Outbox) (err error) {
	if v.Publication == nil || o.Table == nil && o.Recorded == nil {
		return nil
	}
	for lookupCount := 1; ; lookupCount++ {
		if o.Table != nil {
			if o.Fingerprint, err = v.readFingerprint(ctx, o.Table.OID, o.Recorded); err != nil {
				return err
			}
			if o.Fingerprint != nil && o.Fingerprint.Catalog.Name == o.Table.Schema+"."+o.Table.Name {
				o.Membership = v.describeMembership(o.Fingerprint.Catalog)
				return v.scanUncheckedLeaves(ctx, o.Table, o.Fingerprint)
			}
			// The publication may be what was dropped.
			if v.Publication, err = v.DB.Publication(ctx, v.Publication.Name); err != nil || v.Publication == nil {
				return err
			}
		}
		if lookupCount == maxTableLookups {
			return fmt.Errorf("table %s was renamed or replaced during each of %d catalog readings", o.Config.Name, lookupCount)
		}
		renamed := o.Table
		if o.Table, err = v.DB.FindTable(ctx, o.Config.Name); err == nil && o.Table == nil && renamed != nil {
			o.Table, err = v.DB.Table(ctx, renamed.OID)
		}
		if o.Fingerprint = nil; err != nil || o.Table == nil {
			return err
		}
	}
}

// readFingerprint returns nil if the table or the publication does not exist. recorded may be nil.
func (v *Survey) readFingerprint(ctx context.Context, tableOID uint32, recorded *store.Table) (*postgres.Fingerprint, error) {
	query := postgres.CatalogQuery{ServerMajor: v.Server.Major, PublicationOID: v.Publication.OID, TableOID: tableOID}
	replacement := recorded != nil && recorded.OID != tableOID
	if recorded != nil && !replacement {
		query.Previous = recorded.Fingerprint
	}
	catalog, err := postgres.ReadCatalog(ctx, v.DB, query)
	switch {
	case catalog == nil:
		return nil, err
	case !replacement:
		return catalog.Fingerprint(query.Previous, false), nil
	case recorded.Fingerprint == nil:
		return catalog.Fingerprint(nil, true), nil
	}
	fingerprint := catalog.Fingerprint(&postgres.Fingerprint{EntryCounters: recorded.Fingerprint.EntryCounters}, true)
	fingerprint.Predecessor, err = v.readFingerprint(ctx, recorded.OID, recorded)
	return fingerprint, err
}

func (v *Survey) describeMembership(catalog *postgres.Catalog) replication.Membership {
	decision := catalog.Membership()
	m := replication.Membership{
		Published: decision.Published, Entry: catalog.Ancestry[0].Entry, Filtered: decision.Filtered,
		SentAsAncestor: decision.SentAsAncestor, ExcludedOID: decision.ExcludedOID, AllSequences: catalog.AllSequences,
	}
	for _, exclusion := range catalog.Exclusions {
		// Each repair replaces the whole EXCEPT clause, so it must not undo the repairs of the preceding outboxes.
		repaired := slices.ContainsFunc(v.Outboxes, func(o Outbox) bool { return o.Membership.ExcludedOID == exclusion.OID })
		if exclusion.OID != m.ExcludedOID && !repaired {
			m.KeptExclusions = append(m.KeptExclusions, exclusion.SQL)
		}
	}
	return m
}

// findPublicationGap returns the most severe gap if pgoutput may have left out an insert
// into an outbox since s.Row was stored. s.Row and s.Slot are not nil.
func findPublicationGap(s State) (gap *store.Gap) {
	recorded := s.Row.Sources
	if s.Publication == nil || s.Publication.OID != recorded.PublicationOID {
		return s.NewGap(store.PublicationLost, "publication %q was dropped", recorded.Publication)
	}
	for _, o := range s.Outboxes {
		gap = store.MoreSevereGap(gap, findTableGap(s, o))
	}
	for oid, root := range s.PartitionRoots {
		if stored := recorded.PartitionRoots[oid]; stored != nil {
			gap = store.MoreSevereGap(gap, s.newDifferenceGap(root.Compare(stored, s.Publication.Name)))
		}
	}
	if s.Publication.Version != recorded.PublicationVersion {
		gap = store.MoreSevereGap(gap, s.NewGap(store.PublicationAltered, "the options, name or owner of publication %q were set, and Postgres does not record "+
			"whether it published inserts throughout", recorded.Publication))
	}
	return gap
}

var gapKinds = map[postgres.DifferenceKind]store.GapKind{
	postgres.PossiblyExcluded: store.PublicationAltered,
	postgres.EarlierRows:      store.PartitionAttached,
	postgres.Unpublished:      store.TableUnpublished,
}

func findTableGap(s State, o Outbox) *store.Gap {
	if o.Recorded == nil {
		return nil
	}
	gap := func(cause, repair string) *store.Gap {
		g := s.NewGap(store.TableUnpublished, "%s", cause)
		g.Repair = repair
		return g
	}
	if o.Table == nil {
		return gap(fmt.Sprintf("table %s was dropped", o.Recorded.Name), "Create it again.")
	}
	if err := o.Table.CheckLogged(); err != nil {
		return gap(err.Error(), fault.RemedyOf(err))
	}
	recreated := o.Table.OID != o.Recorded.OID
	if err := s.Publication.Check(o.Table, o.Membership); err != nil {
		if recreated {
			return gap(fmt.Sprintf("table %s was recreated, and %s", o.Table, err), fault.RemedyOf(err))
		}
		return gap(err.Error(), fault.RemedyOf(err))
	}
	var difference postgres.Difference
	switch {
	case recreated:
		difference = o.Fingerprint.CompareReplacement(o.Recorded.Fingerprint, s.Publication.Name)
	case o.Recorded.Fingerprint != nil:
		difference = o.Fingerprint.Compare(o.Recorded.Fingerprint, s.Publication.Name)
	case !s.Publication.AllTables && o.Membership.Entry != o.Recorded.Entry:
		// A row of format 1 has only the table's entry in pg_publication_rel.
		return gap(fmt.Sprintf("table %s was out of publication %q for a time", o.Table, s.Publication.Name), "")
	}
	return s.newDifferenceGap(difference)
}

// newDifferenceGap returns nil for a harmless difference.
func (s State) newDifferenceGap(difference postgres.Difference) *store.Gap {
	if difference.Kind == postgres.Harmless {
		return nil
	}
	return s.NewGap(gapKinds[difference.Kind], "%s", difference.Cause)
}
