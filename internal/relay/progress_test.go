package relay

import (
	"strings"
	"testing"
	"time"

	"github.com/walpost/walpost/internal/metrics"
)

func TestOnlyPendingWorkWithoutProgressIsAStall(t *testing.T) {
	pending := func(progress uint64) metrics.Flow { return metrics.Flow{Events: 1, Progress: progress} }
	idle, unread := metrics.Flow{Delivered: 9, WALEnd: 9}, metrics.Flow{Delivered: 5, WALEnd: 9}
	for name, c := range map[string]struct {
		// flows are read 30 s apart, and expected is a phrase of the stall after the last.
		flows    []metrics.Flow
		expected string
	}{
		"idle":                     {[]metrics.Flow{idle, idle, idle, idle}, ""},
		"slow":                     {[]metrics.Flow{pending(1), pending(1), pending(2), pending(2)}, ""},
		"idle time does not count": {[]metrics.Flow{idle, idle, pending(0), pending(0)}, ""},
		"unacknowledged":           {[]metrics.Flow{pending(1), pending(1), pending(1)}, "pending events"},
		"unread":                   {[]metrics.Flow{unread, unread, unread}, "past 0/5"},
		"resumed":                  {[]metrics.Flow{pending(1), pending(1), pending(1), pending(2)}, ""},
	} {
		detector, got := stallDetector{timeout: time.Minute}, ""
		for i, flow := range c.flows {
			got = ""
			if stall := detector.observe(time.Unix(30*int64(i), 0), flow); stall != nil {
				got = stall.Error()
			}
		}
		if !strings.Contains(got, c.expected) || c.expected == "" && got != "" {
			t.Errorf("%s: the stall is %q, expected %q", name, got, c.expected)
		}
	}
}
