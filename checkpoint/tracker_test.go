package checkpoint

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pglogrepl"
)

// The model keeps every transaction and keepalive, and looks for the prefix afresh.
type modelStep struct {
	unacked   int
	end       pglogrepl.LSN
	closed    bool
	committed time.Time
}

type modelEvent struct {
	ticket Ticket
	step   *modelStep
}

func TestConfirmableIsTheAcknowledgedPrefixUnderAcksInAnyOrder(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		var wakes int
		tracker := New(func() { wakes++ })
		var steps []*modelStep
		var pending []modelEvent
		var open *modelStep
		var wal, last pglogrepl.LSN
		for i := range 400 {
			wakesBefore := wakes
			switch action := random.IntN(10); {
			case action < 4:
				if open == nil {
					open = &modelStep{committed: time.Unix(int64(i), 0)}
					steps = append(steps, open)
				}
				open.unacked++
				pending = append(pending, modelEvent{tracker.Add(open.committed), open})
			case action < 6 && open != nil:
				wal += pglogrepl.LSN(1 + random.IntN(9))
				open.end, open.closed, open = wal, true, nil
				tracker.Commit(wal)
			case action < 6:
				wal += pglogrepl.LSN(random.IntN(9))
				// After a reconnect a keepalive can lie below what was seen.
				reached := wal - pglogrepl.LSN(random.IntN(int(min(wal, 20))+1))
				steps = append(steps, &modelStep{end: reached, closed: true})
				tracker.Reach(reached)
			default:
				var tickets []Ticket
				for range min(len(pending), random.IntN(3)) {
					at := random.IntN(len(pending))
					tickets = append(tickets, pending[at].ticket)
					pending[at].step.unacked--
					pending = slices.Delete(pending, at, at+1)
				}
				tracker.Ack(tickets)
			}

			var want pglogrepl.LSN
			for _, step := range steps {
				if step.unacked > 0 || !step.closed {
					break
				}
				want = max(want, step.end)
			}
			if got := tracker.Confirmable(); got != want || got > last && wakes == wakesBefore {
				t.Fatalf("seed %d, step %d: confirmable %d, want %d; woken: %t", seed, i, got, want, wakes > wakesBefore)
			}
			last = want
			if n, oldest := tracker.Pending(); n != len(pending) || n > 0 && !oldest.Equal(pending[0].step.committed) {
				t.Fatalf("seed %d, step %d: %d pending since %s, want %d", seed, i, n, oldest, len(pending))
			}
		}
	}
}

func TestOneStalledEventDoesNotKeepLaterTransactionsInMemory(t *testing.T) {
	tracker := New(func() {})
	stalled := tracker.Add(time.Time{})
	tracker.Commit(1)
	for lsn := pglogrepl.LSN(2); lsn <= 100_000; lsn++ {
		ticket := tracker.Add(time.Time{})
		tracker.Commit(lsn)
		tracker.Ack([]Ticket{ticket})
	}
	if tracker.Confirmable() != 0 || len(tracker.spans) > 3 {
		t.Fatalf("confirmable %d with %d spans", tracker.Confirmable(), len(tracker.spans))
	}
	if tracker.Ack([]Ticket{stalled}); tracker.Confirmable() != 100_000 {
		t.Fatalf("confirmable %d", tracker.Confirmable())
	}
}

func TestOnlyTheOldestTransactionCountsAsProgressOrAsDelivered(t *testing.T) {
	tracker := New(func() {})
	first := tracker.Add(time.Unix(10, 0))
	tracker.Add(time.Unix(10, 0))
	tracker.Commit(100)
	second := tracker.Add(time.Unix(20, 0))
	tracker.Commit(200)

	start := tracker.Progress()
	if tracker.Ack([]Ticket{second}); tracker.Progress() != start || !tracker.LastEventTime().IsZero() {
		t.Fatalf("a later transaction moved Progress to %d and LastEventTime to %s", tracker.Progress(), tracker.LastEventTime())
	}
	if tracker.Ack([]Ticket{first}); tracker.Progress() == start {
		t.Fatal("an event of the oldest transaction did not move Progress")
	}
	if tracker.Ack([]Ticket{first}); tracker.LastEventTime().Unix() != 20 {
		t.Fatalf("LastEventTime is %s, expected that of the second transaction", tracker.LastEventTime())
	}
}
