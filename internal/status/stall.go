package status

import (
	"github.com/walpost/walpost/internal/fault"
)

// ListStallFaults returns why a running relay delivers no events, or nil if it does.
func (r *Report) ListStallFaults() (faults []error) {
	if r.Verdict != Stalled && r.Verdict != Gap {
		return nil
	}
	if r.Relay != nil && len(r.Relay.Problems) > 0 {
		for _, p := range r.Relay.Problems {
			faults = append(faults, fault.New(fault.Setup, "the relay on %s reports: %s", r.Relay.Address, p.Cause).Fix("%s", p.Fix))
		}
		return faults
	}
	for _, c := range r.Causes {
		if c.Kind == kindUnexplained || c.Kind == kindStandby {
			faults = append(faults, fault.New(fault.Setup, "%s: %s", r.Summary, c.Cause).Fix("%s", c.Fix))
		}
	}
	return faults
}
