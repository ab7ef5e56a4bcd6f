package status

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/health"
	"github.com/walpost/walpost/replication"
)

const (
	// lateAfter is the lag from which a relay is behind.
	lateAfter = 5 * time.Second
	// Postgres frees WAL by the segment, so holding less than one costs nothing.
	segment = 16 << 20
	// longTransaction is worth naming even before it has held any WAL back.
	longTransaction = time.Minute
)

// diagnose fills in the causes and the verdict from the last two samples.
func (r *Report) diagnose(before, now *sample) {
	gap := now.Gap("")
	if gap != nil {
		r.blame(string(health.Gap), gap.Fault())
	}
	if r.Relay != nil {
		for _, p := range r.Relay.Problems {
			if p.Source != health.Gap || gap == nil {
				r.Causes = append(r.Causes, Cause{string(p.Source), p.Cause, p.Fix})
			}
		}
	}
	troubled := len(r.Causes) > 0
	// A lag that cannot be measured is not taken for a small one.
	late := r.LagSeconds == nil && r.Slot.LagBytes > 0 || r.LagSeconds != nil && *r.LagSeconds >= lateAfter.Seconds()
	moving := before.Slot != nil && now.Slot != nil && now.Slot.Confirmed > before.Slot.Confirmed ||
		before.relay != nil && now.relay != nil && now.relay.published > before.relay.published
	awaited := r.blameNeighbours(now, late && !moving)

	switch {
	case slices.ContainsFunc(r.Causes, func(c Cause) bool { return c.Kind == string(health.Gap) }):
		r.Verdict, r.Summary = Gap, "Kafka and the outbox may disagree until `walpost recover`"
	case troubled && (r.Relay.Role != health.Standby || late && !moving):
		r.Verdict, r.Summary = Stalled, fmt.Sprintf("the relay reports a problem (%s)", r.Relay.Problems[0].Source)
	case len(now.otherSlotNames) > 0 && now.pollers == 0:
		names := strings.Join(now.otherSlotNames, ", ")
		r.Verdict, r.Summary = NotStarted, fmt.Sprintf("there is no slot %q; the slots of this database are: %s", r.Slot.Name, names)
		r.blame(kindSlotName, fault.New(fault.Setup, "relays of this database use other slots: %s", names).
			Fix("name one with --slot or --config, for example `walpost status --slot %s`", now.otherSlotNames[0]))
	case now.Slotless() && now.pollers == 0:
		r.Verdict, r.Summary = Stopped, "no relay polls the outbox, so events wait"
		r.blame(kindNoRelay, fault.New(fault.Setup, "no relay is running, or none can reach both servers").Fix("start `walpost run`"))
	case now.Slotless() && late:
		r.Verdict, r.Summary = Behind, fmt.Sprintf("%d polling, but rows wait", now.pollers)
	case now.Slotless():
		r.Verdict, r.Summary = OK, fmt.Sprintf("events flow, with %d polling", now.pollers)
	case !r.Slot.Active && now.settingUp:
		r.Verdict, r.Summary = Backfilling, "a first start is sending the table's rows, or waits to create the slot"
	case now.Slot == nil:
		r.Verdict, r.Summary = NotStarted, "there is no slot yet; the first `walpost run` creates it"
	case !r.Slot.Active:
		r.Verdict, r.Summary = Stopped, "no relay holds the slot, so events wait and WAL piles up"
		r.blame(kindNoRelay, fault.New(fault.Setup, "no relay is running, or none can reach Postgres").
			Fix("start `walpost run`; to give up the slot and free its WAL, `walpost drop`"))
	case late && !moving && (r.LagSeconds != nil || awaited):
		r.Verdict, r.Summary = Stalled, "a process holds the slot, but confirms nothing"
		if !awaited {
			r.blame(kindUnexplained, fault.New(fault.Setup, "pid %d (%q) waits for Kafka, or works through a large transaction", now.Slot.ActivePID, now.Slot.Holder).
				Fix("point --listen at the leading relay for its reason, or read that relay's /readyz or log"))
		}
	case late && r.LagSeconds == nil:
		r.Verdict, r.Summary = Behind, "WAL is unconfirmed, and the age of its events could not be measured"
	case late:
		r.Verdict, r.Summary = Behind, "events flow, but late"
	default:
		r.Verdict, r.Summary = OK, "events flow"
	}
	r.blameTransaction(before, now)
	r.blameLeftovers()
	if state := now.State(""); state.IsHeldByRelay() && state.IsPastCheckpoint() && before.State("").IsPastCheckpoint() && gap == nil {
		r.blame(kindGapDetection, fault.New(fault.Setup, "gap detection is off, because the relay cannot write the walpost schema").
			Fix("make the database writable, or run the SQL from `walpost init --print`"))
	}
	if r.Verdict == OK && len(r.Causes) > 0 {
		r.Verdict, r.Summary = Attention, "events flow, but something below needs a look"
	}
}

func (r *Report) blame(kind string, err *fault.Error) {
	r.Causes = append(r.Causes, Cause{kind, err.Error(), err.Remedy})
}

// blameNeighbours names the slots that keep more WAL than ours, and reports whether
// a stuck stream waits for one of them.
func (r *Report) blameNeighbours(now *sample, stuck bool) (awaited bool) {
	for _, n := range now.neighbours {
		drop := fmt.Sprintf("if it is gone for good: SELECT pg_drop_replication_slot(%s);", replication.Literal(n.Name))
		keeps := fmt.Sprintf("keeps %s of WAL", size(n.RetainedBytes))
		if !n.Active {
			keeps += ", and nothing reads it"
		}
		switch {
		case n.Awaited && (!n.Active || stuck && n.RetainedBytes > 0 && n.RetainedBytes >= r.Slot.LagBytes/2):
			awaited = true
			r.blame(kindStandby, fault.New(fault.Setup, "events wait for the standby of slot %q, which %s", n.Name, keeps).
				Fix("bring the standby back, or take it out of synchronized_standby_slots and run SELECT pg_reload_conf();"))
		case n.RetainedBytes < r.Slot.RetainedBytes+segment && (n.Active || n.RetainedBytes < segment):
		case n.Physical:
			r.blame(kindStandby, fault.New(fault.Setup, "the standby's slot %q %s", n.Name, keeps).Fix("let the standby catch up; %s", drop))
		default:
			r.blame(kindOtherSlot, fault.New(fault.Setup, "slot %q %s", n.Name, keeps).Fix("let its consumer catch up; %s", drop))
		}
	}
	return awaited
}

// blameTransaction names one that stayed open over both samples, if it is old or the
// slot keeps WAL that it has already confirmed.
func (r *Report) blameTransaction(before, now *sample) {
	t := now.transaction
	if t == nil || before.transaction == nil || before.transaction.XID != t.XID {
		return
	}
	var age time.Duration
	open := "is open"
	if t.Began != nil {
		age = now.Server.Now.Sub(*t.Began)
		open = "has been open for " + span(age.Seconds())
	}
	if age < longTransaction && r.Slot.RetainedBytes-r.Slot.LagBytes < segment {
		return
	}
	const holds = "no WAL since its first write can be freed"
	if t.PID == 0 {
		r.blame(kindPrepared, fault.New(fault.Setup, "prepared transaction %q %s; %s", t.GID, open, holds).
			Fix("in database %q: COMMIT PREPARED %s; or ROLLBACK PREPARED %[2]s;", t.Database, replication.Literal(t.GID)))
		return
	}
	r.blame(kindTransaction, fault.New(fault.Setup, "the transaction of %s %s; %s", t.Session, open, holds).
		Fix("let it finish, or end it: SELECT pg_terminate_backend(%d);", t.PID))
}

func (r *Report) blameLeftovers() {
	if r.Slot.State == "unreserved" {
		r.blame(kindWALLimit, fault.New(fault.Setup, "the slot is past max_slot_wal_keep_size, and the next checkpoint will invalidate it").
			Fix("if the disk has room, now: ALTER SYSTEM SET max_slot_wal_keep_size = '%dMB'; SELECT pg_reload_conf();", 2*r.Slot.RetainedBytes>>20))
	}
	if r.Rows != nil && r.Rows.Undelivered > 0 {
		r.blame(kindUndelivered, r.Rows.Fault())
	}
	if d := r.DeadLetters; d != nil && d.Dead+d.Parked+len(d.ParkedTopics) > 0 {
		r.blame(string(health.DeadLetters), fault.New(fault.Setup, "some events are set aside until an operator decides").
			Fix("see `walpost dead-letters list`, then retry or discard them"))
	}
}
