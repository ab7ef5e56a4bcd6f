package relay

import (
	"errors"
	"testing"

	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/source"
)

func TestOnlyBadConfigAndAFailedFirstStartExit(t *testing.T) {
	outage, setup, usage := errors.New("refused"), fault.New(fault.Setup, "no grant"), fault.New(fault.Usage, "no such column")
	for _, c := range []struct {
		name                         string
		err                          error
		hasServed, isSetUp, expected bool
	}{
		{"an outage at the first start", outage, false, false, false},
		{"a missing prerequisite at the first start", setup, false, false, true},
		{"a missing prerequisite at a later start", setup, false, true, false},
		{"a bad config at a later start", usage, false, true, true},
		{"a table that stops fitting the config", usage, true, true, false},
		{"a poller after the switch to the WAL", fault.New(fault.Usage, "%w", source.ErrStreamed), true, true, true},
	} {
		if got := mustExit(c.err, c.hasServed, func() bool { return c.isSetUp }); got != c.expected {
			t.Errorf("%s: mustExit is %t", c.name, got)
		}
	}
}
