package source

import (
	"context"
	"slices"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/record"
	"github.com/walpost/walpost/internal/store"
	"github.com/walpost/walpost/replication"
)

func newCatalog(table *replication.Table) record.Catalog {
	catalog := record.Catalog{Relation: &table.Relation}
	for _, attribute := range table.Attributes {
		catalog.Attributes = append(catalog.Attributes, record.Attribute(attribute))
	}
	return catalog
}

// pinMapping returns the outbox's stored pin, updated for the config and the surveyed
// table. A Debezium config has none: it names each column, as Debezium requires.
func (v *Survey) pinMapping(o Outbox) *record.PinnedMapping {
	var stored *record.PinnedMapping
	if o.Recorded != nil {
		stored = o.Recorded.Mapping
	}
	switch {
	case v.Debezium != nil:
		return nil
	case o.Table == nil:
		return stored
	}
	return stored.Update(newCatalog(o.Table), v.Config.MappingOf(o.Config))
}

// newStandardBuilder returns the builder that follows the outbox's pin.
func (v *Survey) newStandardBuilder(o Outbox) record.Standard {
	return record.Standard{
		Mapping: v.Config.MappingOf(o.Config),
		LoadPin: func(ctx context.Context, rel *decoder.Relation) (*record.PinnedMapping, error) {
			pin, err := v.loadPin(ctx, o, rel)
			if err == nil {
				v.layoutPins.Store(rel, pin)
			}
			return pin, err
		},
	}
}

// renameToSurveyed returns a layout of an outbox that exists, with the column names of
// o.Table. It does no I/O, so a layout newer than the survey should have been bound first.
func (v *Survey) renameToSurveyed(o Outbox, rel *decoder.Relation) *decoder.Relation {
	cached, _ := v.layoutPins.Load(rel)
	pin, isBound := cached.(*record.PinnedMapping)
	if !isBound {
		pin = v.pinMapping(o)
	}
	return pin.RenameColumns(rel, newCatalog(o.Table))
}

// loadPin returns the pin to follow for a layout of the outbox. Any layout but the
// surveyed one may be newer than the survey, so the catalog is read again for it.
func (v *Survey) loadPin(ctx context.Context, o Outbox, rel *decoder.Relation) (*record.PinnedMapping, error) {
	// A table that is relayed already keeps the records that it has had, and gets a warning instead.
	if o.Recorded == nil {
		if err := v.CheckGeneratedColumns(o); err != nil {
			return nil, err
		}
	}
	pin := v.pinMapping(o)
	if o.Table == nil || rel.Equal(&o.Table.Relation) {
		return pin, nil
	}
	ctx, cancel := context.WithTimeout(ctx, v.Config.Postgres.Timeout)
	defer cancel()
	pin, table, err := v.reloadPin(ctx, o, pin)
	if err != nil || table == nil || pin.HasSeenLayout(rel) {
		return pin, err
	}
	// A commit reaches the stream before it becomes visible in the catalog, and under
	// synchronous replication long before. It holds its lock on the table until then.
	if err := v.DB.WaitForDDL(ctx, table); err != nil {
		return nil, err
	}
	pin, _, err = v.reloadPin(ctx, o, pin)
	return pin, err
}

// reloadPin reads the stored pin and the table again. It uses fallback if no pin is
// stored. The table is nil if it no longer exists.
func (v *Survey) reloadPin(ctx context.Context, o Outbox, fallback *record.PinnedMapping) (*record.PinnedMapping, *replication.Table, error) {
	// The row is read first, so that the pin is never newer than the table.
	pin := fallback
	if v.Access >= store.Readable {
		row, err := v.Store().Read(ctx)
		if err != nil {
			return nil, nil, err
		}
		if row != nil {
			i := slices.IndexFunc(row.Sources.Tables, func(t store.Table) bool { return t.OID == o.Table.OID || t.Name == o.Table.String() })
			if i >= 0 && row.Sources.Tables[i].Mapping != nil {
				pin = row.Sources.Tables[i].Mapping
			}
		}
	}
	table, err := v.DB.FindTable(ctx, o.Config.Name)
	if err == nil && table == nil {
		table, err = v.DB.Table(ctx, o.Table.OID)
	}
	if err != nil || table == nil {
		return pin, nil, err
	}
	return pin.Update(newCatalog(table), v.Config.MappingOf(o.Config)), table, nil
}

// CheckGeneratedColumns fails if the mapping would use a generated column of the outbox
// that Postgres does not replicate, or that the pin of a relayed outbox excludes.
func (v *Survey) CheckGeneratedColumns(o Outbox) error {
	if o.Table == nil || v.Debezium != nil {
		return nil
	}
	if o.Recorded != nil {
		return newCatalog(o.Table).CheckPinnedGenerated(v.Config.MappingOf(o.Config), v.pinMapping(o))
	}
	return newCatalog(o.Table).CheckGenerated(v.Config.MappingOf(o.Config))
}

// checkDebeziumGenerated is CheckGeneratedColumns for the columns that a connector's config requires.
func (v *Survey) checkDebeziumGenerated(o Outbox) error {
	if o.Table == nil {
		return nil
	}
	catalog := newCatalog(o.Table)
	names := v.Debezium.Records.Router.RequiredColumns()
	if i := slices.IndexFunc(names, catalog.IsUnpublished); i >= 0 {
		return fault.New(fault.Usage, "the Debezium config uses column %q of %s, which is generated, so Postgres does not replicate it", names[i], o.Table).
			Fix("name another column, or %s", record.PublishGeneratedRemedy)
	}
	return nil
}
