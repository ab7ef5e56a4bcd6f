package main

import (
	"fmt"

	"github.com/walpost/walpost/test/bench/results"
)

func median(set results.Set, scenario, contender string, measure results.Measure) float64 {
	return set.Median(results.Key{Scenario: scenario, Contender: contender, Measure: measure})
}

// against bounds walpost's median as a multiple of a rival's.
func against(scenario string, measure results.Measure, rival, relation string, bound float64) results.Target {
	return results.Target{Scenario: scenario, What: fmt.Sprintf("%s over %s's", measure, rival), Relation: relation, Bound: bound,
		Figure: func(set results.Set) float64 {
			return median(set, scenario, walpost, measure) / median(set, scenario, rival, measure)
		}}
}

// growth bounds the median at the large size as a multiple of that at the small one.
func growth(scenario string, measure results.Measure, relation string, bound float64) results.Target {
	return results.Target{Scenario: scenario, What: fmt.Sprintf("%s, large over small", measure), Relation: relation, Bound: bound,
		Figure: func(set results.Set) float64 {
			return median(set, scenario+"/large", walpost, measure) / median(set, scenario+"/small", walpost, measure)
		}}
}

// typical keeps walpost's median under a bound.
func typical(scenario string, measure results.Measure, bound float64) results.Target {
	return medianTarget(scenario, measure, "<", bound)
}

// medianTarget bounds walpost's median.
func medianTarget(scenario string, measure results.Measure, relation string, bound float64) results.Target {
	return results.Target{Scenario: scenario, What: string(measure), Relation: relation, Bound: bound,
		Figure: func(set results.Set) float64 { return median(set, scenario, walpost, measure) }}
}

// smallMemory keeps every run of walpost under 50 MB.
func smallMemory(scenario string) results.Target {
	return results.Target{Scenario: scenario, What: "peak MB, worst run", Relation: "<", Bound: 50,
		Figure: func(set results.Set) float64 {
			_, _, most := set.Get(results.Key{Scenario: scenario, Contender: walpost, Measure: results.Memory}).Spread()
			return most
		}}
}

func nearFloor(scenario string) results.Target {
	return results.Target{Scenario: scenario, What: "p50 ms above the floor", Relation: "<=", Bound: 0.5,
		Figure: func(set results.Set) float64 {
			p50 := func(contender string) float64 { return median(set, scenario, contender, results.P50) }
			return p50(walpost) - p50(floorStream) - p50(floorProduce)
		}}
}
