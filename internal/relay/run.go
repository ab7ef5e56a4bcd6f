package relay

import (
	"context"
	"errors"
	"time"

	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/health"
	"github.com/walpost/walpost/internal/retry"
	"github.com/walpost/walpost/internal/source"
	"github.com/walpost/walpost/internal/store"
	"github.com/walpost/walpost/sink"
)

// Signals are the two ways to end a run. Stop must derive from Abort.
type Signals struct {
	// Stop asks to drain, confirm and return; Abort cuts the draining short.
	Stop, Abort context.Context
}

const (
	longestBackoff = 3 * time.Second
	// exitGrace is how long a relay may take to confirm and close after its drain has ended.
	exitGrace = lastWord + time.Second
)

// Run relays until it is stopped, which is no error, or until mustExit says so. After a stop
// it returns within shutdown_timeout plus exitGrace, whatever is blocked, and may leave
// goroutines behind. That is as safe as a crash.
func (r *Relay) Run(signals Signals) error {
	watchdog, stopWatchdog := context.WithCancel(context.Background())
	defer stopWatchdog()
	go r.watchProgress(watchdog)

	finished := make(chan error, 1)
	go func() { finished <- r.retryAttempts(signals) }()
	select {
	case err := <-finished:
		return err
	case <-signals.Stop.Done():
	}
	drain, cancel := context.WithTimeout(signals.Abort, r.source.Config.ShutdownTimeout)
	defer cancel()
	select {
	case err := <-finished:
		return err
	case <-drain.Done():
	}
	select {
	case err := <-finished:
		return err
	case <-time.After(exitGrace):
		r.log.Warn("exiting while an operation is still blocked; unconfirmed events will be resent from the slot")
		return nil
	}
}

func (r *Relay) retryAttempts(signals Signals) error {
	pause := retry.Backoff(longestBackoff)
	for {
		began := time.Now()
		err := r.source.DB.Explain(r.attempt(signals))
		switch {
		case signals.Stop.Err() != nil:
			if err != nil && !errors.Is(err, context.Canceled) {
				r.log.Error("shutdown did not complete: " + err.Error())
			}
			return nil
		case err == nil:
			continue
		case mustExit(err, r.hasServed, func() bool { return r.isSetUp(signals.Stop) }):
			return err
		}
		r.Board.SetRole(health.Starting)
		from := health.Postgres
		if errors.Is(err, sink.ErrTransaction) {
			from = health.Kafka
		}
		r.Board.Set(from, err)
		r.Metrics.Reconnects.Inc()
		r.Metrics.Failed(from, err)
		if time.Since(began) > 2*longestBackoff {
			pause.Reset()
		}
		if retry.Sleep(signals.Stop, max(pause.NextBackOff(), time.Until(r.memory.retryAt))) != nil {
			return nil
		}
	}
}

// mustExit is the one decision between exiting and staying up unready. A relay exits if only
// another config can help, or if a first start lacks a prerequisite. In any other state an
// operator needs its metrics, and a running container in which to carry the remedy out.
func mustExit(err error, hasServed bool, isSetUp func() bool) bool {
	switch kind := fault.KindOf(err); {
	case errors.Is(err, source.ErrStreamed):
		return true // nothing leads back to polling
	case hasServed || kind == fault.Outage:
		return false
	default:
		return kind == fault.Usage || !isSetUp()
	}
}

// isSetUp reports whether an earlier start has set the slot up for the configured source.
// It is false if the database cannot be read.
func (r *Relay) isSetUp(ctx context.Context) bool {
	_, _ = r.survey(ctx) // the failed attempt may have taken none, or changed the row
	if r.memory.row == nil {
		return false
	}
	stage := r.memory.row.Sources.Stage
	if r.source.Config.Source == config.SourcePoll {
		return stage == store.Polling
	}
	return stage == store.Backfilling || stage == store.Streaming
}
