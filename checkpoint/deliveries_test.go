package checkpoint

import (
	"encoding/binary"
	"maps"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"
)

type recordingAcker struct{ tickets map[Ticket]bool }

func (a *recordingAcker) Ack(tickets []Ticket) {
	for _, ticket := range tickets {
		a.tickets[ticket] = true
	}
}

func decodeIDs(b *Batch) (ids []string) {
	for rest := b.IDs[ArrayHeaderBytes:]; len(rest) > 0; {
		end := 4 + binary.BigEndian.Uint32(rest)
		ids, rest = append(ids, string(rest[4:end])), rest[end:]
	}
	return ids
}

func TestDeliveriesHoldExactlyTheAcknowledgedRows(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		d, acked := NewDeliveries(time.Hour, func(int) {}), map[Ticket]bool{}
		ackers := []Acker{&recordingAcker{acked}, &recordingAcker{acked}}
		expected, logged := map[Ticket]bool{}, map[Ticket]bool{}
		writeBatches := func() {
			batches := d.Take()
			for _, b := range batches {
				ids := decodeIDs(b)
				if len(ids) != b.Count || b.Count > MaxBatchRows || len(b.XIDs) != ArrayHeaderBytes+8*b.Count {
					t.Fatalf("seed %d: a batch of %d rows has %d ids", seed, b.Count, len(ids))
				}
				for _, id := range ids {
					n, _ := strconv.Atoi(id)
					logged[Ticket(n)] = true
				}
			}
			d.Recycle(batches)
		}
		var pending []Ticket
		var id []byte // reused, as the reader's buffer is
		for n := range Ticket(6000) {
			id = strconv.AppendUint(id[:0], uint64(n), 10)
			pending = append(pending, d.Track(Row{Outbox: 1, ID: id, LSN: 1}, ackers[random.IntN(2)], n))
			switch random.IntN(10) {
			case 0:
				d.Untrack(pending[len(pending)-1])
				pending = pending[:len(pending)-1]
			case 1:
				random.Shuffle(len(pending), func(i, j int) { pending[i], pending[j] = pending[j], pending[i] })
				count := random.IntN(len(pending) + 1)
				for _, ticket := range pending[:count] {
					_, original := d.Lookup(ticket)
					expected[original] = true
				}
				d.Ack(pending[:count])
				pending = pending[count:]
			}
			switch n {
			case 500, 1000:
				writeBatches()
			case 5000:
				d.Restore(d.Take())
			}
		}
		writeBatches()
		if !maps.Equal(logged, expected) || !maps.Equal(acked, expected) || d.Bytes() != 0 {
			t.Fatalf("seed %d: %d rows logged and %d acknowledged, expected %d", seed, len(logged), len(acked), len(expected))
		}
	}
}

func TestNoRowExpiresEarlyOrLongAfterItsOwnTime(t *testing.T) {
	const retain = 24 * 60 * 60
	random, now := rand.New(rand.NewPCG(1, 0)), time.Now().Unix()
	d, times := NewDeliveries(retain*time.Second, func(int) {}), map[string]int64{}
	for n := range 1000 {
		id := strconv.Itoa(n)
		times[id] = now - random.Int64N(3*retain)
		d.add(&Row{ID: []byte(id), Time: times[id]}, now)
	}
	batches := d.Take()
	for _, b := range batches {
		for _, id := range decodeIDs(b) {
			age, late := now-times[id], b.Time-times[id]
			if late < 0 || late > age/2+4 || age >= retain && now-b.Time < retain {
				t.Fatalf("a row of age %d s is in a batch that is %d s newer", age, late)
			}
		}
	}
	if len(batches) > 20 {
		t.Errorf("%d batches for 1000 rows", len(batches))
	}
}
