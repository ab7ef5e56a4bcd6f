package main

import "time"

// hugeTransaction commits the events at once, under a running relay, and waits for them.
func (s *site) hugeTransaction(events int64) {
	began := time.Now()
	s.pg.Exec(s.ledger.InsertSQL(), 1, events)
	figure("written in", seconds(time.Since(began)))
	figure("delivered in", seconds(s.drain()))
}
