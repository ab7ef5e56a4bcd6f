package main

import (
	"fmt"
	"time"

	"github.com/walpost/walpost/test/chaos/ledger"
	"github.com/walpost/walpost/test/rig"
)

// stallLimit allows for Postgres, which sends nothing of a transaction until it has
// decoded all of it.
const stallLimit = 5 * time.Minute

// site is one scenario's database and relay. The relay is new, so its peak memory
// is this scenario's alone.
type site struct {
	t      rig.T
	pg     *rig.Postgres
	kafka  *rig.Kafka
	ledger *ledger.Ledger
	relay  *rig.Relay
	// stopping is closed before we stop the relay. Any earlier exit is its own doing.
	stopping chan struct{}
}

func newSite(t rig.T, kafka *rig.Kafka, size int) *site {
	s := &site{t: t, kafka: kafka, stopping: make(chan struct{})}
	s.pg = rig.StartPostgres(t, rig.PostgresOptions{Settings: map[string]string{"shared_buffers": "256MB", "max_wal_size": "8GB"}})
	s.ledger = ledger.Open(t, s.pg, kafka, size)
	s.relay = rig.StartRelay(t, rig.Command{Binary: rig.ReleaseBinary(t), Args: []string{"--postgres", s.pg.URL(), "--kafka", kafka.Addr()}})
	s.relay.WaitReady()
	go func() {
		select {
		case <-s.stopping:
		case <-s.relay.Done():
			t.Fatalf("walpost exited by itself, with code %d", s.relay.WaitExit())
		}
	}()
	return s
}

// drain returns how long the relay took to confirm all that is committed now.
func (s *site) drain() time.Duration {
	began := time.Now()
	if err := s.ledger.Drain(stallLimit); err != nil {
		s.t.Fatalf("walpost does not catch up: %v", err)
	}
	return time.Since(began)
}

// conclude stops the relay, and judges its memory and what a consumer reads.
func (s *site) conclude(written int64, megabytes float64) {
	reconnects := s.relay.Metric("walpost_reconnects_total")
	close(s.stopping)
	if code := s.relay.Stop(); code != 0 {
		s.t.Errorf("walpost exited %d on SIGTERM", code)
	}
	peak := mb(s.relay.PeakRSS())
	figure("peak RSS", fmt.Sprintf("%.1f MB", peak))
	figure("walpost's CPU", seconds(s.relay.CPUTime()))
	figure("reconnects", fmt.Sprint(reconnects))
	if peak == 0 {
		s.t.Errorf("walpost's memory could not be measured")
	} else if peak >= megabytes {
		s.t.Errorf("walpost used %.1f MB, want under %g", peak, megabytes)
	}

	tally := s.ledger.Audit()
	fmt.Print(tally)
	if int64(tally.Committed) != written {
		s.t.Errorf("the table has %d events, want %d", tally.Committed, written)
	}
	if err := tally.Err(); err != nil {
		s.t.Errorf("%v", err)
	}
	s.pg.Stop(rig.Immediate) // or its vacuum would compete with the next scenario
}

func figure(name, value string) { fmt.Printf("%-18s %10s\n", name, value) }

func mb(bytes int64) float64 { return float64(bytes) / 1e6 }

func seconds(d time.Duration) string { return fmt.Sprintf("%.1f s", d.Seconds()) }
