package source

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/debezium"
	"github.com/walpost/walpost/internal/debezium/connector"
	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/replication"
)

// Debezium is a connector's config in force: it picks the tables and shapes the records.
type Debezium struct {
	*connector.Connector
	Builder *debezium.Builder
	// NewSlot allows a first start to create the slot.
	NewSlot bool

	mu sync.Mutex
	// matched is read from the catalog once, since that means looking at every table.
	matched []config.Table
}

// NewDebezium fails if the config could not build any record.
func NewDebezium(c *connector.Connector, db *replication.DB) (*Debezium, error) {
	builder, err := debezium.NewBuilder(c.Records, db)
	if err == nil && c.Capture.HeartbeatInterval > 0 {
		_, err = builder.Heartbeat(time.Now())
	}
	return &Debezium{Connector: c, Builder: builder}, err
}

// captures reports whether the connector takes a relation's events. A publication of
// all tables also carries walpost's own.
func (d *Debezium) captures(rel *decoder.Relation) bool {
	if rel.IsMessages() {
		return d.Records.Messages != nil
	}
	return rel.Schema != "walpost" && d.Capture.Includes(rel.Schema, rel.Name)
}

// tables returns what the connector captures, as the publication names it, and the
// recorded tables that it would capture if they were still there.
func (d *Debezium) tables(ctx context.Context, v *Survey) ([]config.Table, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.matched == nil {
		// A publication limits only pgoutput, and in mode filtered Debezium adds what it lacks.
		onlyPublished := d.Capture.Plugin == "pgoutput" && d.Capture.Autocreate != "filtered"
		candidates, err := v.DB.Candidates(ctx, v.Publication, onlyPublished)
		if err != nil {
			return nil, err
		}
		for _, c := range candidates {
			table := config.Table{Name: c.SentAs}
			if d.captures(&c.Relation) && !slices.Contains(d.matched, table) {
				d.matched = append(d.matched, table)
			}
		}
	}
	tables := slices.Clone(d.matched)
	if v.Row != nil {
		for _, recorded := range v.Row.Sources.Tables {
			schema, name, _ := strings.Cut(recorded.Name, ".")
			if table := (config.Table{Name: recorded.Configured}); d.Capture.Includes(schema, name) && !slices.Contains(tables, table) {
				tables = append(tables, table)
			}
		}
	}
	return tables, nil
}

// HeldByDebezium reports whether the slot's holder gives Debezium's application name.
func HeldByDebezium(slot *replication.Slot) bool {
	return slot != nil && strings.HasPrefix(slot.Holder, "Debezium")
}

const takeover = "run `walpost debezium takeover`, which makes an overlapping slot while Debezium still runs"

// CheckDebezium fails where running the connector's config as it is would lose events
// or send old ones again.
func (v *Survey) CheckDebezium() error {
	d, slot := v.Debezium, v.Config.Postgres.Slot
	switch {
	case d == nil:
		return nil
	case v.Slot == nil && !d.NewSlot:
		return fault.New(fault.Usage, "slot %q does not exist in this server, and a new one could publish the whole table again", slot).
			Fix("correct slot.name or the database; if no connector has ever run here, pass --new-slot")
	case v.Publication == nil && d.Capture.Autocreate == "disabled":
		return fault.New(fault.Usage, "publication %q does not exist, and publication.autocreate.mode is disabled", v.Config.Postgres.Publication).
			Fix("correct publication.name, or create it with `walpost init`")
	case d.Capture.DropSlotOnStop && HeldByDebezium(v.Slot):
		return fault.New(fault.Usage, "slot.drop.on.stop is true, so stopping Debezium destroys slot %q", slot).Fix(takeover)
	}
	return nil
}
