package source

import (
	"context"
	"maps"
	"slices"

	"github.com/walpost/walpost/internal/postgres"
	"github.com/walpost/walpost/internal/store"
)

// readPartitionRoots fills in v.PartitionRoots. It reads the root of each partition that a Debezium config
// matched, and each stored root: a partition that has left the publication is no longer matched.
func (v *Survey) readPartitionRoots(ctx context.Context) error {
	if v.Debezium == nil || v.Publication == nil {
		return nil
	}
	var stored map[uint32]*postgres.Fingerprint
	if v.Row != nil {
		stored = v.Row.Sources.PartitionRoots
	}
	rootOIDs := slices.Collect(maps.Keys(stored))
	for _, o := range v.Outboxes {
		if o.Fingerprint != nil && len(o.Fingerprint.Catalog.Ancestry) > 1 {
			ancestry := o.Fingerprint.Catalog.Ancestry
			rootOIDs = append(rootOIDs, ancestry[len(ancestry)-1].OID)
		}
	}
	slices.Sort(rootOIDs)
	v.PartitionRoots = map[uint32]*postgres.Fingerprint{}
	for _, oid := range slices.Compact(rootOIDs) {
		fingerprint, err := v.readFingerprint(ctx, oid, &store.Table{OID: oid, Fingerprint: stored[oid]})
		if err != nil {
			return err
		}
		table, err := v.DB.Table(ctx, oid)
		if err != nil {
			return err
		}
		if fingerprint == nil || table == nil {
			continue
		}
		if err := v.scanUncheckedLeaves(ctx, table, fingerprint); err != nil {
			return err
		}
		v.PartitionRoots[oid] = fingerprint
	}
	return nil
}
