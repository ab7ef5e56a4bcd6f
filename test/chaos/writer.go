package chaos

import (
	"context"
	"errors"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// writer is one client of the database. It has two sessions, to interleave them.
type writer struct {
	load      *load
	rand      *rand.Rand
	insertSQL string

	main, side session
	// kept lists the events whose commit returned, and events counts them.
	kept   []idRange
	events int64
	// done counts the completed transactions of each shape.
	done []int
}

type idRange struct{ first, last int64 }

// shape is one kind of transaction.
type shape struct {
	name   string
	weight int
	write  func(w *writer)
}

var shapes = []shape{
	{"one event", 180, func(w *writer) { w.commitEvents(&w.main, 1) }},
	{"several events", 100, func(w *writer) { w.commitEvents(&w.main, w.several()) }},
	{"thousands of events", 1, func(w *writer) { w.commitEvents(&w.main, 1000+w.rand.IntN(2000)) }},
	{"rolled back", 30, func(w *writer) {
		w.main.exec("BEGIN")
		w.insert(&w.main, w.several())
		w.main.exec("ROLLBACK")
	}},
	{"with a savepoint rolled back", 40, func(w *writer) {
		w.main.exec("BEGIN")
		before := w.insert(&w.main, w.several())
		w.main.exec("SAVEPOINT undone")
		w.insert(&w.main, w.several())
		w.main.exec("ROLLBACK TO undone; SAVEPOINT kept")
		after := w.insert(&w.main, w.several())
		w.main.exec("COMMIT")
		w.keep(&w.main, before, after)
	}},
	// The first to write is the last to commit, so neither ids nor WAL order are commit order.
	{"around another's commit", 50, func(w *writer) {
		w.main.exec("BEGIN")
		before := w.insert(&w.main, w.several())
		w.commitEvents(&w.side, w.several())
		after := w.insert(&w.main, w.several())
		w.main.exec("COMMIT")
		w.keep(&w.main, before, after)
	}},
}

// run writes rate events a second on average, making up for outages afterwards.
func (w *writer) run(ctx context.Context, rate float64) {
	defer w.disconnect()
	var deck []int
	for i, shape := range shapes {
		for range shape.weight {
			deck = append(deck, i)
		}
	}
	for began := time.Now(); ctx.Err() == nil; {
		w.main.connect(w.load.w.pg.URL())
		w.side.connect(w.load.w.pg.URL())
		i := deck[w.rand.IntN(len(deck))]
		w.load.writeLock.RLock()
		shapes[i].write(w)
		w.load.writeLock.RUnlock()
		pause := time.Until(began.Add(time.Duration(float64(w.events) / rate * float64(time.Second))))
		if err := errors.Join(w.main.err, w.side.err); err == nil {
			w.done[i]++
		} else {
			if !isOutage(err) {
				w.load.w.t.Errorf("a writer failed: %v", err)
				return
			}
			w.disconnect()
			pause = 100 * time.Millisecond
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

// isOutage accepts a broken connection and the errors of a server that is stopping or starting.
func isOutage(err error) bool {
	refusal, answered := errors.AsType[*pgconn.PgError](err)
	return !answered || strings.HasPrefix(refusal.Code, "57P")
}

func (w *writer) several() int { return 2 + w.rand.IntN(30) }

func (w *writer) insert(s *session, events int) idRange {
	last := w.load.lastID.Add(int64(events))
	ids := idRange{last - int64(events) + 1, last}
	if s.err == nil {
		_, s.err = s.conn.Exec(context.Background(), w.insertSQL, ids.first, ids.last)
	}
	return ids
}

func (w *writer) commitEvents(s *session, events int) { w.keep(s, w.insert(s, events)) }

// keep notes events as committed, unless the session has failed.
func (w *writer) keep(s *session, ranges ...idRange) {
	if s.err != nil {
		return
	}
	for _, ids := range ranges {
		events := ids.last - ids.first + 1
		w.kept, w.events = append(w.kept, ids), w.events+events
		w.load.committed.Add(events)
	}
}

func (w *writer) disconnect() {
	w.main.close()
	w.side.close()
}

// session is a connection that does nothing more after its first error.
type session struct {
	conn *pgx.Conn
	err  error
}

func (s *session) connect(url string) {
	if s.conn == nil {
		s.conn, s.err = pgx.Connect(context.Background(), url)
	}
}

func (s *session) exec(sql string) {
	if s.err == nil {
		_, s.err = s.conn.Exec(context.Background(), sql)
	}
}

func (s *session) close() {
	if s.conn != nil {
		_ = s.conn.Close(context.Background())
	}
	*s = session{}
}
