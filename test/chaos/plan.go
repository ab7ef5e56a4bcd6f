package chaos

import (
	"fmt"
	"math/rand/v2"
	"slices"
)

// action is one kind of operator action.
type action struct {
	name string
	// harmful actions can keep events from Kafka, or remove them from it.
	harmful bool
	// needsRepair is set if the action leaves the slot or publication unusable. Such an
	// action ends its round, so that every action starts from a usable configuration.
	needsRepair bool
	// supportsLayout is nil if the action supports every layout.
	supportsLayout func(layout) bool
	minVersion     int
	run            func(*environment)
}

func isPartitioned(l layout) bool { return l.partitioned }
func listsTable(l layout) bool    { return !l.allTables }

// round is a sequence of actions, after which any printed remedy is applied.
type round []action

const maxRoundSize = 4

// planRounds distributes actionCount actions over the layouts, and returns the rounds of
// each layout. The result depends only on the arguments. Actions are drawn from repeated
// permutations, so each occurs once before any repeats. In the first permutation each
// harmful action ends its round, so that another action's gap cannot mask its loss.
func planRounds(seed uint64, actions []action, actionCount, postgresVersion int) ([][]round, error) {
	actions = slices.DeleteFunc(slices.Clone(actions), func(a action) bool { return a.minVersion > postgresVersion })
	if len(actions) == 0 {
		return nil, fmt.Errorf("no selected action supports Postgres %d", postgresVersion)
	}
	random := rand.New(rand.NewPCG(seed, 0))
	rounds := make([][]round, len(layouts))
	assignedCounts, remainingCapacity := make([]int, len(layouts)), make([]int, len(layouts))
	for index := range actionCount {
		if index%len(actions) == 0 {
			random.Shuffle(len(actions), func(i, j int) { actions[i], actions[j] = actions[j], actions[i] })
		}
		next, target := actions[index%len(actions)], -1
		for _, candidate := range random.Perm(len(layouts)) {
			supported := next.supportsLayout == nil || next.supportsLayout(layouts[candidate])
			if supported && (target < 0 || assignedCounts[candidate] < assignedCounts[target]) {
				target = candidate
			}
		}
		if remainingCapacity[target] == 0 {
			rounds[target], remainingCapacity[target] = append(rounds[target], nil), 1+random.IntN(maxRoundSize)
		}
		current := &rounds[target][len(rounds[target])-1]
		*current = append(*current, next)
		assignedCounts[target]++
		remainingCapacity[target]--
		if next.needsRepair || next.harmful && index < len(actions) {
			remainingCapacity[target] = 0
		}
	}
	return rounds, nil
}
