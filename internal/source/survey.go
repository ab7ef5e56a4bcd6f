// Package source compares the config, the catalog and the stored state, and says
// whether the slot is ours, whether events were missed, and what is left to set up.
package source

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"slices"
	"sync"
	"time"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/contract"
	"github.com/walpost/walpost/internal/postgres"
	"github.com/walpost/walpost/internal/store"
	"github.com/walpost/walpost/replication"
)

// Source is a configured database.
type Source struct {
	Config *config.Config
	DB     *replication.DB
	// Debezium is nil unless a connector's config is in force.
	Debezium *Debezium
	// Contracts is nil unless payloads are validated or encoded.
	Contracts *contract.Set
	// Observer is set for commands that only report, whose role need not be a relay's.
	Observer bool
}

// Store returns the slot's stored state.
func (v *Survey) Store() store.Store {
	return store.Store{DB: v.DB, Slot: v.Config.Postgres.Slot, Format: v.Format}
}

// Survey is one reading of everything that decides what the relay may do.
type Survey struct {
	Source
	Server replication.Server
	store.Schema
	// Row, Slot and Publication are nil where there is none.
	Row         *store.Slot
	Slot        *replication.Slot
	Publication *replication.Publication
	Outboxes    []Outbox
	// RowLost is set if Row was once read from walpost.slots, and is no longer there.
	RowLost bool
	// PartitionRoots is the current value of store.Sources.PartitionRoots.
	PartitionRoots map[uint32]*postgres.Fingerprint

	// readAt is the local time that corresponds to Server.Now.
	readAt time.Time
	// layoutPins maps each *decoder.Relation that was bound to its *record.PinnedMapping.
	layoutPins *sync.Map
	// scanDeadline ends all scans of attached leaves, half of postgres.timeout after the first one starts.
	scanDeadline time.Time
}

// Outbox is a configured table.
type Outbox struct {
	Config config.Table
	// Table is nil if it does not exist.
	Table      *replication.Table
	Membership replication.Membership
	// Fingerprint is nil if the table or the publication does not exist.
	Fingerprint *postgres.Fingerprint
	// Recorded is the table's entry in the slot's row, or nil.
	Recorded *store.Table
}

// Survey reads them. Where no row can be read, assumed stands in for it; it may be nil.
func (s Source) Survey(ctx context.Context, assumed *store.Slot) (_ *Survey, err error) {
	v := &Survey{Source: s, layoutPins: new(sync.Map)}
	if v.Server, err = s.DB.Server(ctx); err != nil {
		return nil, err
	}
	v.readAt = time.Now()
	if v.Schema, err = store.ReadSchema(ctx, s.DB); err != nil {
		return nil, err
	}
	// The row is written after the slot, so it is read before: the other way round,
	// another relay's first start would look like a lost slot.
	if v.Access >= store.Readable {
		if v.Row, err = v.Store().Read(ctx); err != nil {
			return nil, err
		}
	}
	if v.Slot, err = s.DB.Slot(ctx, s.Config.Postgres.Slot); err != nil {
		return nil, err
	}
	// The checkpoint is written before the slot moves, so only one read after the slot proves a gap.
	if v.Row != nil && v.Slot != nil && v.Slot.Confirmed > v.Row.Delivered {
		if v.Row, err = v.Store().Read(ctx); err != nil {
			return nil, err
		}
	}
	if v.Row == nil {
		v.Row, v.RowLost = assumed, assumed != nil && assumed.IsStored && v.Access != store.Hidden
	}
	if v.Publication, err = s.DB.Publication(ctx, s.Config.Postgres.Publication); err != nil {
		return nil, err
	}
	return v, v.findOutboxes(ctx)
}

// ServerTime returns the present time on the server's clock.
func (v *Survey) ServerTime() time.Time { return v.Server.Now.Add(time.Since(v.readAt)) }

func (v *Survey) findOutboxes(ctx context.Context) error {
	tables, optional, err := v.configuredTables(ctx)
	if err != nil {
		return err
	}
	for _, table := range tables {
		outbox, err := v.findOutbox(ctx, table)
		if err != nil {
			return err
		}
		repeated := slices.ContainsFunc(v.Tables(), func(t *replication.Table) bool { return outbox.Table != nil && t.OID == outbox.Table.OID })
		if !repeated && (outbox.Table != nil || outbox.Recorded != nil || !optional) {
			v.Outboxes = append(v.Outboxes, outbox)
		}
	}
	return v.readPartitionRoots(ctx)
}

// configuredTables also reports whether the tables are read only if they exist: those
// that a pattern matched, and the default one beside logical messages.
func (v *Survey) configuredTables(ctx context.Context) (tables []config.Table, optional bool, err error) {
	switch {
	case len(v.Config.Tables) > 0:
		return v.Config.Tables, false, nil
	case v.Debezium != nil:
		tables, err = v.Debezium.tables(ctx, v)
		return tables, true, err
	}
	return []config.Table{{Name: config.DefaultTable}}, v.Config.Messages.Prefix != "", nil
}

func (v *Survey) findOutbox(ctx context.Context, table config.Table) (o Outbox, err error) {
	o.Config = table
	if o.Table, err = v.DB.FindTable(ctx, table.Name); err != nil {
		return o, err
	}
	if v.Row != nil {
		i := slices.IndexFunc(v.Row.Sources.Tables, func(t store.Table) bool {
			if o.Table == nil {
				return t.Configured == table.Name || t.Name == table.Name
			}
			return t.OID == o.Table.OID || t.Name == o.Table.String()
		})
		if i >= 0 {
			o.Recorded = &v.Row.Sources.Tables[i]
		}
	}
	// A renamed table keeps its OID and stays published.
	if o.Table == nil && o.Recorded != nil {
		if o.Table, err = v.DB.Table(ctx, o.Recorded.OID); err != nil {
			return o, err
		}
	}
	err = v.readPublicationState(ctx, &o)
	return o, err
}

// Tables returns the outboxes that exist.
func (v *Survey) Tables() (tables []*replication.Table) {
	for _, o := range v.Outboxes {
		if o.Table != nil {
			tables = append(tables, o.Table)
		}
	}
	return tables
}

// Sources returns what to record for a slot that starts out from this survey.
func (v *Survey) Sources(systemID string) store.Sources {
	sources := store.Sources{SystemID: systemID, Publication: v.Config.Postgres.Publication, Prefix: v.Config.Messages.Prefix}
	if v.Config.Source == config.SourcePoll {
		sources.Stage = store.Polling
	}
	if v.Publication != nil {
		sources.PublicationOID, sources.PublicationVersion = v.Publication.OID, v.Publication.Version
		sources.PartitionRoots = v.PartitionRoots
	}
	for _, o := range v.Outboxes {
		// Partitions that a connector's pattern matched come and go; that is no gap.
		if o.Table != nil && (v.Debezium == nil || !o.Table.IsPartition) {
			table := v.describeTable(o)
			if mark := v.Hints(o).Mark; mark != nil && sources.Stage == store.Polling {
				table.Mark = mark.Name
			}
			sources.Tables = append(sources.Tables, table)
		}
	}
	return sources
}

// describeTable returns the entry to store for an outbox that exists.
func (v *Survey) describeTable(o Outbox) store.Table {
	return store.Table{
		Configured: o.Config.Name, Name: o.Table.String(), OID: o.Table.OID, Entry: o.Membership.Entry,
		Fingerprint: o.Fingerprint, Mapping: v.pinMapping(o),
	}
}

// RefreshedSources returns the stored sources, updated with the changes that are no
// gap, and whether they differ from the stored ones. With a gap, the fingerprints stay.
func (v *Survey) RefreshedSources(gap *store.Gap) (sources store.Sources, changed bool) {
	sources = v.Row.Sources
	sources.Tables = slices.Clone(sources.Tables)
	for _, o := range v.Outboxes {
		for i := range sources.Tables {
			if o.Table == nil || o.Recorded != &v.Row.Sources.Tables[i] {
				continue
			}
			current := v.describeTable(o)
			if sources.Tables[i].Mapping = current.Mapping; gap == nil {
				current.Configured, current.Name, current.Mark = o.Recorded.Configured, o.Recorded.Name, o.Recorded.Mark
				sources.Tables[i] = current
			}
		}
	}
	if gap == nil && v.Publication != nil {
		sources.PublicationVersion, sources.PartitionRoots = v.Publication.Version, v.PartitionRoots
	}
	// Compared as JSON, where a nil slice and an empty one are equal.
	before, _ := json.Marshal(v.Row.Sources, json.Deterministic(true))
	after, _ := json.Marshal(sources, json.Deterministic(true))
	return sources, !bytes.Equal(before, after)
}

// StreamOptions returns how to read the named slot for these sources.
func (v *Survey) StreamOptions(slot string) replication.StreamOptions {
	return replication.StreamOptions{
		Slot: slot, Publication: v.Config.Postgres.Publication,
		Messages: v.Builder(decoder.Messages) != nil, Silence: v.Config.Postgres.Timeout,
	}
}
