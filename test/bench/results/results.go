// Package results keeps the benchmark's figures, judges them and draws them.
package results

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
)

// Measure is a quantity with its unit.
type Measure string

// What the scenarios measure.
const (
	Rate             Measure = "events/s"
	SteadyRate       Measure = "events/s once flowing"
	CPU              Measure = "CPU us/event"
	Memory           Measure = "peak MB"
	P50              Measure = "p50 ms"
	P99              Measure = "p99 ms"
	FirstEvent       Measure = "first event ms"
	IdleCPU          Measure = "% of a core"
	DatabaseCPU      Measure = "% of a database core"
	DatabaseEventCPU Measure = "database CPU us/event"
	RoundTrip        Measure = "round trip ms"
	FirstDelete      Measure = "first delete ms"
	WriteRate        Measure = "write transactions/s"
	StartupWAL       Measure = "start-up WAL bytes"
	IdleWAL          Measure = "idle WAL bytes"
	IdleWrites       Measure = "idle write transactions"
	HourlyWAL        Measure = "WAL bytes/hour"
)

// Key names a series.
type Key struct {
	Scenario  string  `json:"scenario"`
	Contender string  `json:"contender"`
	Measure   Measure `json:"measure"`
}

// Series holds one value for each run.
type Series struct {
	Key
	Values []float64 `json:"values"`
	// Workload is what all contenders of the scenario share, and Settings this one's own.
	Workload string `json:"workload"`
	Settings string `json:"settings,omitempty"`
	Machine  string `json:"machine"`
	// Began tells one set of runs from another.
	Began string `json:"began"`
}

// Spread returns the median, the least and the greatest value; all are NaN if there is none.
func (s Series) Spread() (median, least, most float64) {
	if len(s.Values) == 0 {
		return math.NaN(), math.NaN(), math.NaN()
	}
	sorted := slices.Sorted(slices.Values(s.Values))
	last := len(sorted) - 1
	return (sorted[last/2] + sorted[(last+1)/2]) / 2, sorted[0], sorted[last]
}

// Set holds the latest runs of everything that has been measured.
type Set []Series

// Add records more runs. They replace an earlier set of runs of their series, and
// whatever the scenario holds for another workload or machine, which would not compare.
func (set *Set) Add(runs Series) {
	*set = slices.DeleteFunc(*set, func(s Series) bool {
		return s.Scenario == runs.Scenario && (s.Workload != runs.Workload || s.Machine != runs.Machine)
	})
	i := slices.IndexFunc(*set, func(s Series) bool { return s.Key == runs.Key })
	switch {
	case i < 0:
		*set = append(*set, runs)
	case (*set)[i].Began == runs.Began:
		(*set)[i].Values = append((*set)[i].Values, runs.Values...)
	default:
		(*set)[i] = runs
	}
}

// Get returns a series, without values if it was not measured.
func (set Set) Get(key Key) Series {
	if i := slices.IndexFunc(set, func(s Series) bool { return s.Key == key }); i >= 0 {
		return set[i]
	}
	return Series{Key: key}
}

// Median is NaN if the series was not measured.
func (set Set) Median(key Key) float64 {
	median, _, _ := set.Get(key).Spread()
	return median
}

// Load reads a file that Save wrote. A missing one is empty.
func Load(path string) (set Set, err error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err == nil {
		err = json.Unmarshal(text, &set)
	}
	if err != nil {
		return nil, fmt.Errorf("read the results in %s: %w", path, err)
	}
	return set, nil
}

// Save writes a series a line, so that a diff shows what was measured again.
func (set Set) Save(path string) error {
	text := []byte("[")
	for i, s := range set {
		line, err := json.Marshal(s)
		if err != nil {
			return fmt.Errorf("encode %v: %w", s.Key, err)
		}
		if i > 0 {
			text = append(text, ',')
		}
		text = append(append(text, '\n'), line...)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(path+".new", append(text, "\n]\n"...), 0o644); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}
