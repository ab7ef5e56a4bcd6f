package verify

import (
	"context"
	"time"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/retry"
	"github.com/walpost/walpost/replication"
)

// catchUp is how long a running relay gets to confirm the rows just read.
const catchUp = 2 * time.Second

// readBacklog finds the events that are still in flight.
func (a *audit) readBacklog(ctx context.Context) error {
	if a.opts.Sent != nil {
		return nil
	}
	name := a.Config.Postgres.Slot
	slot, done, err := a.awaitSlot(ctx)
	switch {
	case err != nil || done:
		return err
	case slot == nil || slot.Invalid != "" || slot.Database != a.Server.Database:
		a.note("this database has no usable slot %q, so no row counts as in flight", name)
		return nil
	}
	unread := a.DB.PeekBacklog(ctx, name, a.Config.Postgres.Publication, func(env *decoder.Envelope) error {
		mapping, err := a.mapper.Mapping(ctx, env.Relation)
		if err != nil || mapping.Build(env, &a.event) != nil || a.event.Skip {
			return err
		}
		f, _ := fingerprintOf(&a.event.Record, "")
		return a.events.add(f.event[0], &entry{kind: queued, fingerprint: f})
	})
	if unread == nil || ctx.Err() != nil {
		return unread
	}
	xmin, err := a.DB.CatalogXmin(ctx, name)
	a.unsureFrom = int32(xmin - a.origin)
	a.note("in flight may include lost rows written up to a minute before the slot's position, because walpost could not %s", unread)
	return err
}

// awaitSlot reports whether the slot has confirmed all that is committed now. If not,
// all of that is flushed, and so can be decoded.
func (a *audit) awaitSlot(ctx context.Context) (slot *replication.Slot, done bool, err error) {
	now, err := a.DB.Horizon(ctx)
	if err != nil {
		return nil, false, err
	}
	for began := time.Now(); ; {
		if slot, err = a.DB.Slot(ctx, a.Config.Postgres.Slot); err != nil || slot == nil {
			return nil, false, err
		}
		if slot.Confirmed >= now.LSN {
			return slot, true, nil
		}
		flushed, err := a.DB.Nudge(ctx, now.LSN)
		if err != nil || flushed && (slot.ActivePID == 0 || time.Since(began) > catchUp) {
			return slot, false, err
		}
		if err := retry.Sleep(ctx, 50*time.Millisecond); err != nil {
			return nil, false, err
		}
	}
}
