package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/walpost/walpost/test/chaos/ledger"
	"github.com/walpost/walpost/test/rig"
)

// perTransaction is the most events that the steady writer commits at once.
const perTransaction = 10

// kafkaOutage stops the broker for the period and waits out the drain, all under
// steady load. It returns the number of events written.
func (s *site) kafkaOutage(period time.Duration, rate int64) int64 {
	var written atomic.Int64
	ctx, stopWriting := context.WithCancel(context.Background())
	defer stopWriting()
	writerDone := make(chan struct{})
	go func() {
		defer close(writerDone)
		s.writeSteadily(ctx, rate, &written)
	}()
	rig.Eventually(s.t, "events to flow", func() bool { return s.kafka.Count(s.t, s.ledger.Topics...) >= rate })

	broker := s.kafka.Brokers[0]
	broker.Stop(s.t)
	down, before := time.Now(), written.Load()
	s.relay.WaitUnready("kafka")
	for left := period - time.Since(down); left > 0; left = period - time.Since(down) {
		time.Sleep(min(left, time.Minute))
		s.t.Logf("down for %s: %d events waiting, peak RSS %.1f MB",
			time.Since(down).Round(time.Second), written.Load()-before, mb(s.relay.PeakRSS()))
		if s.relay.Ready() {
			s.t.Errorf("walpost says that it is ready while Kafka is down")
		}
	}
	figure("backlog, events", fmt.Sprint(written.Load()-before))
	figure("backlog, WAL", fmt.Sprintf("%.1f MB", mb(s.pg.Slot(ledger.Slot).LagBytes)))

	broker.Start(s.t)
	figure("drained in", seconds(s.drain()))
	s.relay.WaitReady()
	stopWriting()
	<-writerDone
	s.drain()
	return written.Load()
}

func (s *site) writeSteadily(ctx context.Context, rate int64, written *atomic.Int64) {
	insert, events := s.ledger.InsertSQL(), min(perTransaction, rate)
	for began := time.Now(); ctx.Err() == nil; {
		s.pg.Exec(insert, written.Load()+1, written.Load()+events)
		time.Sleep(time.Until(began.Add(time.Duration(written.Add(events)) * time.Second / time.Duration(rate))))
	}
}
