package cleanup

import (
	"context"
	"fmt"
	"time"

	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/store"
	"github.com/walpost/walpost/replication"
)

// dropPause follows a failed drop, since each try can delay writers by its lock timeout.
const dropPause = 5 * time.Second

// dropPartitions drops the partitions that ended before the cutoff and hold only
// delivered rows. One with a row that must stay is left to be cleaned row by row. The
// others are spared from that, and removal's cutoff is lowered to keep their entries in the log.
func (t *table) dropPartitions(ctx context.Context, v *view, logged store.LoggedTable, removal *store.Removal) error {
	step, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	partitions, err := v.DB.TimePartitions(step, logged.Table)
	if err != nil {
		removal.Cutoff = time.Time{}
		return err
	}
	if len(partitions) == 0 {
		return fault.New(fault.Usage, "it has no partitions by time, so its rows are deleted one by one").
			Fix("partition it by range of a timestamp column, or remove cleanup.drop_partitions")
	}
	if time.Now().After(t.dropAt) {
		t.dropErr = nil
	}
	cutoff, rejected := removal.Cutoff, map[uint32]time.Time{}
	for _, p := range partitions {
		if p.End == nil {
			continue // it never expires, so its rows are deleted
		}
		t.noteExpiry(v, *p.End)
		if retryAt := t.rejected[p.OID]; time.Now().Before(retryAt) {
			rejected[p.OID] = retryAt
			continue
		}
		if !p.End.After(cutoff) && t.dropErr == nil {
			began := time.Now()
			dropped, err := logged.DropPartition(ctx, *removal, p)
			if dropped {
				t.log.Info("cleanup dropped a partition", "partition", p.SQL)
				t.metrics.DroppedPartitions.Inc()
				continue
			} else if err == nil {
				rejected[p.OID] = time.Now().Add(scanPauseFactor * time.Since(began))
				continue
			}
			t.dropAt, t.dropErr = time.Now().Add(dropPause), dropFault(v, p, err)
		}
		if removal.Spared = append(removal.Spared, p.Leaves...); p.Start.Before(removal.Cutoff) {
			removal.Cutoff = p.Start
		}
	}
	t.rejected = rejected
	return t.dropErr
}

func dropFault(v *view, p replication.TimePartition, err error) error {
	err = fmt.Errorf("drop partition %s: %w", p.SQL, err)
	if replication.HasCode(err, replication.CodeInsufficientPrivilege) {
		return fault.New(fault.Setup, "%w", err).Fix("only its owner can: ALTER TABLE %s OWNER TO %s; or grant that role the owner's role",
			p.SQL, replication.Quote(v.Server.Role))
	}
	return err
}
