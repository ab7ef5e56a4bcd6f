package store

import (
	"bytes"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/walpost/walpost/checkpoint"
	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/replication"
)

type discardingAcker struct{}

func (discardingAcker) Ack([]checkpoint.Ticket) {}

// BenchmarkLogEvent is the relay's work for one event of the delivery log.
func BenchmarkLogEvent(b *testing.B) {
	columns := []decoder.Column{{Name: "id"}, {Name: "key"}, {Name: "time", Type: pgtype.TimestamptzOID}, {Name: "payload"}}
	table := LoggedTable{Table: &replication.Table{Columns: columns}, ID: columns[0], Content: columns[1:], Time: &columns[2]}
	env := &decoder.Envelope{Relation: &table.Table.Relation, Values: [][]byte{
		[]byte("0b0e4d8c-5c1e-4a55-9d0b-6d7e1c2f3a4b"), []byte("42"), []byte("2027-01-10 07:00:00.123456+00"), bytes.Repeat([]byte("x"), 300),
	}}
	identifier, deliveries := table.NewRowIdentifier(env, nil), checkpoint.NewDeliveries(time.Hour, func(int) {})
	var tickets []checkpoint.Ticket
	b.ReportAllocs()
	for b.Loop() {
		row, _ := identifier.Identify(env)
		if tickets = append(tickets, deliveries.Track(row, discardingAcker{}, 0)); len(tickets) == 1000 {
			deliveries.Ack(tickets)
			deliveries.Recycle(deliveries.Take())
			tickets = tickets[:0]
		}
	}
}
