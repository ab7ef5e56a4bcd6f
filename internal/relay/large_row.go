package relay

import (
	"fmt"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/record"
)

// admitLargeRow is Desk.Admit for a row that is too large to copy needlessly. It returns
// once nothing references the origin's buffer, and clears env.Values.
func (p *pipeline) admitLargeRow(env *decoder.Envelope, unbuilt error, from origin, ticket uint32) error {
	// The sink would copy the record before it applies the same limit.
	recordBytes := len(p.event.Key) + len(p.event.Value)
	for _, header := range p.event.Headers {
		recordBytes += len(header.Key) + len(header.Value)
	}
	if limit := int(p.r.source.Config.Kafka.MaxRecordSize); unbuilt == nil && recordBytes > limit {
		unbuilt = fmt.Errorf("its %d bytes exceed kafka.max_record_size (%d)", recordBytes, limit)
	}
	if err := p.desk.Admit(p.patience, env, &p.event, unbuilt, from, ticket); err != nil {
		return err
	}
	// A letter references the row's values until it is stored. Desk.Run also ends with p.ctx.
	err := p.desk.Flush(p.ctx)
	clear(env.Values)
	p.event = record.Event{}
	return err
}
