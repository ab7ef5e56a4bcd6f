package chaos

import (
	"slices"
	"testing"
)

func TestPlanRounds(t *testing.T) {
	listActionNames := func(seed uint64, actionCount, postgresVersion int) (names []string) {
		plan, err := planRounds(seed, OperatorSchedule.actions, actionCount, postgresVersion)
		if err != nil {
			t.Fatal(err)
		}
		for layoutIndex, rounds := range plan {
			for _, actions := range rounds {
				for index, a := range actions {
					names = append(names, a.name)
					if a.needsRepair && index != len(actions)-1 {
						t.Errorf("%q needs a repair but does not end its round", a.name)
					}
					if a.minVersion > postgresVersion || a.supportsLayout != nil && !a.supportsLayout(layouts[layoutIndex]) {
						t.Errorf("%q is planned for layout %s on Postgres %d", a.name, layouts[layoutIndex].name, postgresVersion)
					}
				}
			}
		}
		return names
	}
	names := listActionNames(1, 500, 14)
	if len(names) != 500 || !slices.Equal(names, listActionNames(1, 500, 14)) || slices.Equal(names, listActionNames(2, 500, 14)) {
		t.Errorf("planned %d actions; expected 500, in an order that depends on the seed alone", len(names))
	}
	kindCount := len(OperatorSchedule.actions)
	if distinct := slices.Compact(slices.Sorted(slices.Values(listActionNames(1, kindCount, 18)))); len(distinct) != kindCount {
		t.Errorf("the first %d actions have %d distinct kinds", kindCount, len(distinct))
	}
}
