package relay

import (
	"context"
	"errors"
	"slices"

	"github.com/walpost/walpost/internal/check"
	"github.com/walpost/walpost/internal/deadletter"
	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/health"
	"github.com/walpost/walpost/internal/retry"
	"github.com/walpost/walpost/internal/source"
	"github.com/walpost/walpost/internal/store"
	"github.com/walpost/walpost/replication"
	"github.com/walpost/walpost/sink"
)

// poll relays by polling, for as long as one connection lasts.
func (r *Relay) poll(signals Signals) error {
	ctx := signals.Stop
	if err := r.setUpPolling(ctx); err != nil {
		return err
	}
	// A member that cannot reach Kafka would take rows from those that can.
	k := r.startKafka(ctx, sink.Options{})
	err := k.awaitReached()
	if k.close(); err != nil {
		return err
	}
	member, err := r.source.DB.Join(ctx, r.source.Config.Postgres.Slot)
	if err != nil {
		return err
	}
	defer member.Close()
	poller := &replication.Poller{Member: member}
	for {
		v, share, err := r.awaitShare(ctx, poller)
		if err != nil {
			return err
		}
		if err := r.workShift(signals, poller, v, share); !errors.Is(err, errRestart) {
			return err
		}
	}
}

func (r *Relay) setUpPolling(ctx context.Context) error {
	v, err := r.survey(ctx)
	if err != nil {
		return err
	}
	advice, err := v.CheckPolling(ctx)
	if err != nil {
		return err
	}
	if v, err = r.restoreLostRow(ctx, v, ""); err != nil {
		return err
	}
	r.migrate(ctx, v)
	if v, err = v.CreateSchema(ctx); err != nil {
		return err
	}
	if err := v.RequireWritable("poll"); err != nil {
		return err
	}
	if !r.advised {
		r.advised = true
		for _, warning := range advice {
			r.log.Warn(warning.Error(), "fix", fault.RemedyOf(warning))
		}
		r.logMappingAdvice(ctx, v)
	}
	r.hasServed = true
	r.Board.Set(health.Postgres)
	return v.Store().Create(ctx, v.Sources(""), 0)
}

// logMappingAdvice logs the warnings about columns that the mapping cannot read correctly.
func (r *Relay) logMappingAdvice(ctx context.Context, v *source.Survey) {
	ctx, cancel := context.WithTimeout(ctx, v.Config.Postgres.Timeout)
	defer cancel()
	for _, warning := range check.MappingAdvice(ctx, v) {
		r.log.Warn(warning.Found, "check", warning.Name, "fix", warning.Fix)
	}
}

// share is the part of the outbox that falls to one poller.
type share struct {
	buckets []int32
	// sole is set while letters are open. Each poller keeps its own record of the keys
	// that they block, so they can be released only by one that has every key.
	sole bool
}

func (a share) equal(b share) bool { return a.sole == b.sole && slices.Equal(a.buckets, b.buckets) }

// shareOf follows from the database alone, so that all pollers come to agree.
func shareOf(ctx context.Context, v *source.Survey, pid uint32) (s share, err error) {
	ctx, cancel := context.WithTimeout(ctx, v.Config.Postgres.Timeout)
	defer cancel()
	members, err := v.DB.Members(ctx, v.Config.Postgres.Slot)
	if err != nil {
		return s, err
	}
	if s.sole, err = deadletter.NewStore(v.Store()).IsInUse(ctx); err != nil {
		return s, err
	}
	if !slices.Contains(members, pid) {
		return s, errors.New("the server has ended the polling connection")
	}
	if s.sole {
		members = members[:1]
	}
	for b := range replication.Buckets {
		if members[b%len(members)] == pid {
			s.buckets = append(s.buckets, int32(b))
		}
	}
	return s, nil
}

// awaitShare returns once this poller has a share and holds all of it. Its survey is
// taken after joining, so either it shows a switch to the WAL or that switch waits for us.
func (r *Relay) awaitShare(ctx context.Context, poller *replication.Poller) (*source.Survey, share, error) {
	for {
		v, err := r.survey(ctx)
		if err != nil {
			return nil, share{}, err
		}
		if _, err := v.CheckPolling(ctx); err != nil {
			return nil, share{}, err
		}
		if v.Row == nil || v.RowLost {
			return nil, share{}, errRowLost
		}
		r.showGap(v.Gap(""))
		s, err := shareOf(ctx, v, poller.PID())
		if err != nil {
			return nil, s, err
		}
		held, err := poller.Hold(ctx, s.buckets)
		if err != nil || held && len(s.buckets) > 0 {
			return v, s, err
		}
		r.Board.SetRole(health.Standby)
		if err := retry.Sleep(ctx, shareEvery/2); err != nil {
			return nil, s, err
		}
	}
}

// endPolling tells any pollers that the WAL takes over, and waits until they have
// marked their last rows and left. The rows still unmarked are the backfill.
func (r *Relay) endPolling(ctx context.Context, v *source.Survey, sources store.Sources) error {
	if v.Polled() {
		// There is no way back, so what would stop the slot from being made must show first.
		settings, err := v.DB.Settings(ctx)
		if err != nil {
			return err
		}
		if settings.FreeSlots < replication.SetupSlots {
			return fault.New(fault.Setup, "the switch from polling needs %d free replication slots", replication.SetupSlots).
				Fix("drop an unused slot or raise max_replication_slots")
		}
		r.log.Info("switching from polling to the WAL: waiting for the pollers to leave")
		if err := v.Store().Create(ctx, sources, 0); err != nil {
			return err
		}
	}
	for {
		if pollers, err := v.DB.Members(ctx, v.Config.Postgres.Slot); err != nil || len(pollers) == 0 {
			return err
		}
		if err := retry.Sleep(ctx, standbyPoll); err != nil {
			return err
		}
	}
}
