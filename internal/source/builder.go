package source

import (
	"context"
	"slices"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/record"
)

// Builder returns the builder for a relation, or nil if it is none of ours. The OID
// follows a renamed table; the name finds a dropped one whose events are still in the slot.
// A partition's rows come under its own name while publish_via_partition_root is off.
func (v *Survey) Builder(rel *decoder.Relation) record.Builder {
	if builder := v.plainBuilder(rel); builder != nil {
		return v.guardBuilder(v.Contracts.Wrap(v.convertMessages(builder)))
	}
	return nil
}

func (v *Survey) plainBuilder(rel *decoder.Relation) record.Builder {
	i := slices.IndexFunc(v.Outboxes, func(o Outbox) bool {
		current := o.Table != nil && (o.Table.OID == rel.OID || o.Table.String() == rel.String() || slices.Contains(o.Table.Partitions, rel.OID))
		return current || o.Recorded != nil && o.Recorded.OID == rel.OID
	})
	switch {
	case v.Debezium != nil:
		if i >= 0 {
			if err := v.checkDebeziumGenerated(v.Outboxes[i]); err != nil {
				return failingBuilder{err}
			}
		}
		if i >= 0 || v.Debezium.captures(rel) {
			return v.Debezium.Builder
		}
	case i >= 0:
		return v.newStandardBuilder(v.Outboxes[i])
	case rel.IsMessages() && v.Config.Messages.Prefix != "":
		return record.Standard{Mapping: v.Config.Mapping, Prefix: v.Config.Messages.Prefix}
	}
	return nil
}

// failingBuilder refuses every layout.
type failingBuilder struct{ err error }

func (b failingBuilder) Bind(context.Context, *decoder.Relation) (record.Mapping, error) {
	return nil, b.err
}
