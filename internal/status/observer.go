package status

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/deadletter"
	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/health"
	"github.com/walpost/walpost/internal/retry"
	"github.com/walpost/walpost/internal/source"
	"github.com/walpost/walpost/internal/store"
	"github.com/walpost/walpost/replication"
)

const (
	// A rate needs two samples, at least shortestSpan apart; it looks back longestSpan.
	shortestSpan = time.Second
	longestSpan  = 30 * time.Second
)

// Observer makes reports, for one goroutine.
type Observer struct {
	source  source.Source
	meter   source.LagMeter
	samples []*sample
}

// sample is one reading of all that can change.
type sample struct {
	*source.Survey
	relay       *Relay
	transaction *replication.Transaction
	neighbours  []replication.Neighbour
	// settingUp is set while a first start or a recovery holds its temporary slot.
	settingUp bool
	pollers   int
	// otherSlotNames lists the database's walpost slots, if the configured one has neither a slot nor a row.
	otherSlotNames []string
}

// NewObserver returns an observer that has not connected yet.
func NewObserver(src source.Source) *Observer {
	src.Observer = true
	return &Observer{source: src}
}

// Report takes a second the first time, to measure rates.
func (o *Observer) Report(ctx context.Context) (*Report, error) {
	ctx, cancel := context.WithTimeout(ctx, o.source.Config.Postgres.Timeout+4*relayTimeout)
	defer cancel()
	if len(o.samples) == 0 {
		if err := o.sample(ctx); err != nil {
			return nil, err
		}
		if err := retry.Sleep(ctx, shortestSpan); err != nil {
			return nil, err
		}
	}
	if err := o.sample(ctx); err != nil {
		o.samples = nil // the next server may have another history
		return nil, err
	}
	first, last := o.samples[0], o.samples[len(o.samples)-1]
	r := &Report{
		Time: last.Server.Now.UTC(), Slot: slotOf(last.Survey), Trend: trendOf(first, last), Relay: last.relay,
		Causes: []Cause{}, listen: o.source.Config.Listen,
	}
	o.measureLag(ctx, r, last)
	r.Rows = last.RowCounts()
	if last.Access >= store.Readable {
		sum, err := deadletter.NewStore(last.Store()).Summary(ctx)
		if err != nil {
			return nil, err
		}
		r.DeadLetters = &DeadLetters{Dead: sum.Dead, Parked: sum.Parked, ParkedTopics: sum.ParkedTopics}
	}
	r.diagnose(o.samples[len(o.samples)-2], last)
	return r, nil
}

// Unknown returns the report for a database that cannot be read.
func (o *Observer) Unknown(err error) *Report {
	return &Report{
		Verdict: Unknown, Summary: "Postgres cannot be read", Time: time.Now().UTC(), Slot: Slot{Name: o.source.Config.Postgres.Slot},
		Causes: []Cause{{string(health.Postgres), err.Error(), fault.RemedyOf(err)}},
	}
}

func (o *Observer) sample(ctx context.Context) (err error) {
	s := &sample{relay: askRelay(ctx, o.source)}
	if s.Survey, err = o.source.Survey(ctx, nil); err != nil {
		return err
	}
	if err := s.CheckSlot(); err != nil {
		return err
	}
	// Without the relay's config, the default table and publication would look like a gap.
	if s.Row != nil && s.CheckOwnership(ctx) != nil {
		o.source.Config = recordedConfig(o.source, s.Row)
		if s.Survey, err = o.source.Survey(ctx, nil); err != nil {
			return err
		}
	}
	if s.transaction, err = s.DB.OldestTransaction(ctx); err != nil {
		return fmt.Errorf("look for open transactions: %w", err)
	}
	if s.neighbours, err = s.DB.Neighbours(ctx, s.Config.Postgres.Slot); err != nil {
		return err
	}
	setup, err := s.DB.Slot(ctx, replication.SetupSlot(s.Config.Postgres.Slot))
	if err != nil {
		return err
	}
	pollers, err := s.DB.Members(ctx, s.Config.Postgres.Slot)
	if err != nil {
		return err
	}
	s.settingUp, s.pollers = setup != nil, len(pollers)
	if s.Slot == nil && s.Row == nil && !s.settingUp {
		if s.otherSlotNames, err = listSlotNames(ctx, s.Survey); err != nil {
			return err
		}
	}
	o.samples = append(o.samples, s)
	for len(o.samples) > 2 && s.Server.Now.Sub(o.samples[0].Server.Now) > longestSpan {
		o.samples = o.samples[1:]
	}
	return nil
}

// listSlotNames returns the slots in walpost.slots or, for a role that cannot read that table,
// the database's slots that walpost could read.
func listSlotNames(ctx context.Context, v *source.Survey) (names []string, err error) {
	if v.Access >= store.Readable {
		names, err = v.Store().ListSlots(ctx)
	} else if v.Access == store.Hidden {
		names, err = v.DB.ListPgoutputSlots(ctx)
	}
	slices.Sort(names)
	return names, err
}

func recordedConfig(src source.Source, row *store.Slot) *config.Config {
	conf := *src.Config
	conf.Postgres.Publication, conf.Messages.Prefix, conf.Tables = row.Sources.Publication, row.Sources.Prefix, nil
	for _, table := range row.Sources.Tables {
		conf.Tables = append(conf.Tables, config.Table{Name: table.Configured})
	}
	return &conf
}

// measureLag prefers the relay's figure, which mostly costs the database nothing.
func (o *Observer) measureLag(ctx context.Context, r *Report, s *sample) {
	if s.relay != nil && s.relay.lagSeconds != nil {
		r.LagSeconds = s.relay.lagSeconds
		return
	}
	switch oldest, err := o.meter.Oldest(ctx, s.Survey); {
	case err != nil:
		r.whyNoLag = err.Error()
	case oldest.IsZero():
		r.LagSeconds = new(0.0)
	default:
		r.LagSeconds = new(max(s.Server.Now.Sub(oldest).Seconds(), 0))
	}
}

func slotOf(v *source.Survey) Slot {
	out := Slot{Name: v.Config.Postgres.Slot, Database: v.Server.Database, State: v.SlotState()}
	if s := v.Slot; s != nil {
		out.Active, out.ActivePID, out.ConfirmedLSN = s.ActivePID != 0, s.ActivePID, s.Confirmed.String()
		out.LagBytes, out.RetainedBytes, out.HeadroomBytes = s.LagBytes, s.RetainedBytes, s.SafeBytes
	}
	return out
}

func trendOf(first, last *sample) (t Trend) {
	span := last.Server.Now.Sub(first.Server.Now).Seconds()
	if span <= 0 || last.Server.WALEnd < first.Server.WALEnd {
		return t // another server answers now
	}
	t.WALBytesPerSecond = float64(last.Server.WALEnd-first.Server.WALEnd) / span
	if first.relay != nil && last.relay != nil && last.relay.published >= first.relay.published {
		t.EventsPerSecond = new((last.relay.published - first.relay.published) / span)
	}
	if first.Slot == nil || last.Slot == nil {
		return t
	}
	t.LagBytesPerSecond = float64(last.Slot.LagBytes-first.Slot.LagBytes) / span
	if t.LagBytesPerSecond < 0 {
		t.CatchUpSeconds = new(float64(last.Slot.LagBytes) / -t.LagBytesPerSecond)
	}
	if safe := last.Slot.SafeBytes; safe != nil && t.WALBytesPerSecond > 0 {
		t.HeadroomSeconds = new(float64(max(*safe, 0)) / t.WALBytesPerSecond)
	}
	return t
}
