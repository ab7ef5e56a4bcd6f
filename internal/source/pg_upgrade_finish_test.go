package source

import (
	"strings"
	"testing"

	"github.com/walpost/walpost/internal/store"
	"github.com/walpost/walpost/replication"
)

func TestFindUpgradeObstacle(t *testing.T) {
	const oldNextXID = 901
	for name, c := range map[string]struct {
		modify   func(*State)
		expected string
	}{
		"prepared":              {func(*State) {}, ""},
		"later XID epoch":       {func(s *State) { s.Row.Sources.UpgradeMarker.XID += 3 << 32 }, ""},
		"relay started early":   {func(s *State) { s.Row.Gap = &store.Gap{Kind: store.SystemChanged} }, ""},
		"no marker":             {func(s *State) { s.Row.Sources.UpgradeMarker = nil }, "did not run"},
		"same major version":    {func(s *State) { s.Server.Major = 17 }, "did not run"},
		"no slot":               {func(s *State) { s.Slot = nil }, "missing or invalid"},
		"invalid slot":          {func(s *State) { s.Slot.Invalid = "wal_removed" }, "missing or invalid"},
		"recreated slot":        {func(s *State) { s.Row.Gap = &store.Gap{Kind: store.SlotLost} }, "another gap"},
		"merged broker loss":    {func(s *State) { s.Row.Gap = &store.Gap{Kind: store.SystemChanged, Reports: 1} }, "another gap"},
		"later transactions":    {func(s *State) { s.Row.Sources.UpgradeMarker.XID -= 2 }, "up to 2 transactions"},
		"restored into cluster": {func(s *State) { s.Row.Sources.UpgradeMarker.XID += 5000 }, "not its upgrade"},
	} {
		state := State{
			Server: replication.Server{Major: 18}, Slot: &replication.Slot{},
			Row: &store.Slot{Sources: store.Sources{UpgradeMarker: &store.UpgradeMarker{XID: oldNextXID - 1, ServerMajor: 17}}},
		}
		c.modify(&state)
		if actual := findUpgradeObstacle(state, oldNextXID); !strings.Contains(actual, c.expected) || c.expected == "" && actual != "" {
			t.Errorf("%s: the obstacle is %q, expected %q", name, actual, c.expected)
		}
	}
}
