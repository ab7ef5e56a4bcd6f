package source

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/postgres"
	"github.com/walpost/walpost/replication"
)

// immutableMarker in a column's comment declares that the column is never updated.
const immutableMarker = "walpost:immutable"

var (
	// nameWord matches the words of a snake_case or camelCase column name.
	nameWord = regexp.MustCompile(`[A-Z]?[a-z]+|[A-Z]+`)
	// statusWords occur in the names of columns that change after the insert.
	statusWords = strings.Fields(`status state stage phase pending processed published sent delivered dispatched relayed
		handled consumed acked acknowledged done completed failed attempt attempts retry retries locked updated modified archived deleted`)
)

// isStatusColumn reports whether applications are likely to update column.
func isStatusColumn(column postgres.PartitionKeyColumn) bool {
	if strings.Contains(column.Comment, immutableMarker) {
		return false
	}
	return column.IsBoolean || slices.ContainsFunc(nameWord.FindAllString(column.Name, -1), func(word string) bool {
		return slices.Contains(statusWords, strings.ToLower(word))
	})
}

// FindMutablePartitionKeys returns a fault for each status column that partitions an outbox.
//
// An UPDATE that moves a row to another partition is a delete and an insert in the WAL.
// Only the delete has a flag, XLH_DELETE_IS_PARTITION_MOVE, and logical decoding discards
// it, so the stream cannot distinguish that insert from a new event.
func (v *Survey) FindMutablePartitionKeys(ctx context.Context) (faults []error, err error) {
	for _, table := range v.Tables() {
		if v.Config.Source == config.SourcePoll || !table.Partitioned && !table.IsPartition {
			continue
		}
		columns, err := postgres.ReadPartitionKeyColumns(ctx, v.DB, table)
		if err != nil {
			return nil, err
		}
		for _, column := range columns {
			if isStatusColumn(column) {
				faults = append(faults, fault.New(fault.Setup, "table %s is partitioned by status column %q: Postgres streams an UPDATE "+
					"that moves a row to another partition as an insert, so its event would be sent again", table, column.Name).
					Fix("partition by a column that is never updated, such as the creation time. If %q is never updated, run COMMENT ON COLUMN %s.%s IS %s;",
						column.Name, table.SQL(), replication.Quote(column.Name), replication.Literal(immutableMarker)))
			}
		}
	}
	return faults, nil
}

// CheckPartitionKeys fails under exactly-once delivery if a status column partitions an outbox.
func (v *Survey) CheckPartitionKeys(ctx context.Context) error {
	if v.Config.Delivery != config.ExactlyOnce {
		return nil
	}
	faults, err := v.FindMutablePartitionKeys(ctx)
	if len(faults) > 0 {
		return fault.New(fault.Setup, "cannot deliver exactly once: %w", faults[0]).Fix("%s", fault.RemedyOf(faults[0]))
	}
	return err
}
