package check

import (
	"context"

	"github.com/walpost/walpost/internal/source"
	"github.com/walpost/walpost/internal/status"
	"github.com/walpost/walpost/replication"
)

// checkRunningRelay fails if a relay runs and `walpost status` finds it halted or stalled.
// A halt can have a cause that no prerequisite shows, such as a single row.
func (r *Report) checkRunningRelay(ctx context.Context, v *source.Survey) {
	const name = "relay"
	isRunning := v.State("").IsHeldByRelay()
	if v.Slotless() {
		pollers, _ := v.DB.Members(ctx, v.Config.Postgres.Slot) // a broken connection fails the other checks
		isRunning = len(pollers) > 0
	} else if v.Slot == nil {
		setupSlot, _ := v.DB.Slot(ctx, replication.SetupSlot(v.Config.Postgres.Slot))
		isRunning = setupSlot != nil
	}
	// The slot check reports a gap that the database shows.
	if !isRunning || v.Gap(r.systemID) != nil {
		return
	}
	report, err := status.NewObserver(v.Source).Report(ctx)
	if err != nil {
		r.warn(name, v.DB.Explain(err))
		return
	}
	faults := report.ListStallFaults()
	for _, err := range faults {
		r.fail(name, err)
	}
	if len(faults) == 0 {
		r.note(name, Passed, "%s", report.Summary)
	}
}
