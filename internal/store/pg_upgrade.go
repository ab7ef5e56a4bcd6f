package store

import (
	"context"
	"fmt"

	"github.com/walpost/walpost/replication"
)

// UpgradeMarker is stored by `walpost pg-upgrade prepare`. It proves that the slot had no gap
// and no undelivered event of any transaction before XID.
type UpgradeMarker struct {
	// XID is the transaction that stored the marker.
	XID replication.XID `json:"xid"`
	// ServerMajor is the Postgres version on which it was stored.
	ServerMajor int `json:"server_major"`
}

// SetUpgradeMarker adds marker to the slot's sources.
func (s Store) SetUpgradeMarker(ctx context.Context, marker UpgradeMarker) error {
	return s.exec(ctx, `UPDATE walpost.slots SET sources = sources || jsonb_build_object('upgrade_marker', $2::jsonb) WHERE slot = $1`, marker)
}

// SetCheckpoint replaces the write-ahead checkpoint. No relay may hold the slot.
func (s Store) SetCheckpoint(ctx context.Context, lsn replication.LSN) error {
	return s.exec(ctx, fmt.Sprintf(`UPDATE walpost.slots SET %s = $2::text::pg_lsn WHERE slot = $1`, s.checkpointColumn()), lsn.String())
}
