package shop

import (
	"encoding/json"

	"github.com/walpost/walpost/test/rig"
)

// RowCounts is the "rows" object of `walpost status --json`.
type RowCounts struct {
	Undelivered int64 `json:"undelivered"`
	Skipped     int64 `json:"skipped"`
}

// StatusReport holds the fields of `walpost status --json` that describe missed events.
type StatusReport struct {
	Verdict string     `json:"verdict"`
	Rows    *RowCounts `json:"rows"`
}

// ReadStatus runs `walpost status` with args. No relay listens on the address that it
// is given, so the report comes from the database alone.
func (s *Shop) ReadStatus(args ...string) (report StatusReport) {
	s.t.Helper()
	result := s.Command(append([]string{"status", "--json", "--listen", rig.FreeAddr(s.t)}, args...)...).Run(s.t)
	if err := json.Unmarshal([]byte(result.Stdout), &report); err != nil {
		s.t.Fatalf("walpost status exited %d without a report: %s", result.Code, result.Stderr)
	}
	return report
}

// WaitGapKind waits until the relay's /readyz and walpost_gap both report a gap of this kind.
func (s *Shop) WaitGapKind(relay *rig.Relay, kind string) {
	s.t.Helper()
	relay.WaitUnready("walpost recover")
	rig.Eventually(s.t, "walpost_gap to have kind "+kind, func() bool { return relay.Metric("walpost_gap", "kind="+kind) == 1 })
}
