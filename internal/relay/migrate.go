package relay

import (
	"context"
	"time"

	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/health"
	"github.com/walpost/walpost/internal/source"
	"github.com/walpost/walpost/internal/store"
)

// migrateRetry is the pause after a migration that failed.
const migrateRetry = time.Minute

// migrate takes the schema to the current format if it can, and reports whether it did. A
// relay works on the old format too, so a failure is only logged. It waits for the end of a
// rolling upgrade: a standby does not call it, and it does nothing while an old binary leads any slot.
func (r *Relay) migrate(ctx context.Context, v *source.Survey) bool {
	if !v.MayMigrate || time.Now().Before(r.memory.migrateAt) {
		return false
	}
	oldLeader, err := store.HasFormat1Leader(ctx, v.DB)
	if err == nil && !oldLeader {
		if err = r.source.Migrate(ctx); err == nil {
			r.log.Info("migrated the walpost schema", "from_format", v.Format, "to_format", store.FormatVersion)
			return true
		}
	}
	if err != nil && ctx.Err() == nil {
		r.memory.migrateAt = time.Now().Add(migrateRetry)
		r.log.Warn("cannot migrate the walpost schema", "error", err.Error(), "fix", v.MigrationFault().Remedy)
	}
	return false
}

// showFormat reports a schema that the role cannot migrate.
func (r *Relay) showFormat(v *source.Survey) {
	if !v.IsOutdated() || v.MayMigrate {
		r.Board.SetNote(health.Schema, "")
	} else if err := v.MigrationFault(); r.Board.SetNote(health.Schema, fault.Explain(err)) {
		r.log.Warn(err.Error(), "fix", err.Remedy)
	}
}
