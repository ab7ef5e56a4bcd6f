package check

import (
	"context"

	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/source"
)

// warnOfMutablePartitionKeys reports each status column that partitions an outbox.
// Under exactly-once delivery, Survey.CheckTables reports it as a failure instead.
func (r *Report) warnOfMutablePartitionKeys(ctx context.Context, v *source.Survey) {
	if v.Config.Delivery == config.ExactlyOnce {
		return
	}
	faults, err := v.FindMutablePartitionKeys(ctx)
	if err != nil {
		r.warn("partition_key", err)
	}
	for _, f := range faults {
		r.warn("partition_key", f)
	}
}
