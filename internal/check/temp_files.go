package check

import (
	"context"
	"fmt"

	"github.com/walpost/walpost/internal/source"
	"github.com/walpost/walpost/replication"
)

// warnOfTempFileLimit warns of an outbox whose rows a backfill or a resend may be unable to copy.
func (r *Report) warnOfTempFileLimit(ctx context.Context, v *source.Survey) {
	for _, table := range v.Tables() {
		// An error comes from a lock or a broken link, which the other checks report.
		if limit, _ := v.DB.FindExceededTempFileLimit(ctx, table); limit != "" {
			cause := fmt.Errorf("table %s is larger than temp_file_limit (%s), so a backfill, resend or replay of its rows can fail", table, limit)
			r.warn("temp_file_limit", replication.TempFileLimitFault(cause, replication.Quote(v.Server.Role)))
		}
	}
}
