package source

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/record"
	"github.com/walpost/walpost/replication"
)

// KnownTopics returns the topics that can be told in advance: fixed ones, and those of
// a sample of rows. An outbox that cannot be mapped or read adds none.
func (v *Survey) KnownTopics(ctx context.Context) []string {
	found := map[string]bool{}
	for _, table := range v.Tables() {
		// Without the contracts, which might register a schema.
		mapping, err := v.plainBuilder(&table.Relation).Bind(ctx, &table.Relation)
		if err != nil {
			continue
		}
		var event record.Event
		note := func(values [][]byte) {
			// Build names the topic even of a row that it refuses.
			_ = mapping.Build(&decoder.Envelope{Relation: &table.Relation, Values: values, Origin: decoder.Backfilled}, &event)
			found[event.Topic] = true
		}
		note(make([][]byte, len(table.Columns))) // a row of NULLs has a topic only if it is fixed
		rows, _ := v.DB.Query(ctx, sampleSQL(table), pgx.QueryExecModeSimpleProtocol)
		for rows.Next() {
			note(rows.RawValues())
		}
		rows.Close()
	}
	delete(found, "")
	delete(found, v.Config.Kafka.CheckpointTopic) // its rows are dead letters
	return slices.Sorted(maps.Keys(found))
}

// sampleSQL reads the table's last pages, where its newest rows tend to be, and cuts
// each value to what a topic's name could use.
func sampleSQL(table *replication.Table) string {
	var columns []string
	for _, c := range table.Columns {
		columns = append(columns, "left("+replication.Quote(c.Name)+"::text, 250)")
	}
	return fmt.Sprintf(`SELECT %s FROM %s
		WHERE ctid >= (SELECT format('(%%s,0)', greatest(pg_relation_size(%d) / current_setting('block_size')::int - 50, 0))::tid) LIMIT 5000`,
		strings.Join(columns, ", "), table.SQL(), table.OID)
}
