package main

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"
)

type options struct {
	scenarios []scenario
	// contenders is empty for each scenario's usual ones.
	contenders          []string
	list, report, stdin bool
	resultsFile         string

	runs           int
	scale          float64
	window, warmUp time.Duration
	compression    string

	binary, yaml string
	env          settings

	java                      string
	jvm, latencyJVM           string
	tuning, latencyTuning     settings
	gulpWindow, gulpPauseMsec int
}

// settings is a flag of the form KEY=VALUE that may repeat.
type settings map[string]string

func (s settings) Set(pair string) error {
	key, value, ok := strings.Cut(pair, "=")
	if !ok {
		return errors.New("want KEY=VALUE")
	}
	s[key] = value
	return nil
}

func (s settings) pairs() (pairs []string) {
	for _, key := range slices.Sorted(maps.Keys(s)) {
		pairs = append(pairs, key+"="+s[key])
	}
	return pairs
}

func (s settings) String() string { return strings.Join(s.pairs(), " ") }

// with returns s with each of the others laid over it. An empty value removes its key.
func (s settings) with(others ...settings) settings {
	merged := maps.Clone(s)
	for _, other := range others {
		maps.Copy(merged, other)
	}
	maps.DeleteFunc(merged, func(_, value string) bool { return value == "" })
	return merged
}

func parseOptions(args []string) (options, error) {
	o := options{env: settings{}, tuning: settings{}, latencyTuning: settings{}}
	f := flag.NewFlagSet("bench", flag.ContinueOnError)
	chosen := f.String("scenarios", "all", "scenarios and groups, joined by commas; see -list")
	rivals := f.String("contenders", "", "some of "+strings.Join(contenderNames, ",")+" (default: those that the scenario's targets need)")
	f.BoolVar(&o.list, "list", false, "list the scenarios")
	f.BoolVar(&o.report, "report", false, "measure nothing; print and draw what -results holds")
	f.BoolVar(&o.stdin, "stdin", false, "run each line of input as more flags, keeping servers, JVMs and backlogs, until quit")
	f.StringVar(&o.resultsFile, "results", "bin/bench.json", "the `FILE` that results are merged into; the chart is written beside it")
	f.IntVar(&o.runs, "runs", 3, "timed runs of each contender")
	f.Float64Var(&o.scale, "scale", 1, "multiplies every number of events, and every period")
	f.DurationVar(&o.window, "window", 4*time.Second, "how long each arrival rate is held")
	f.DurationVar(&o.warmUp, "warm-up", 30*time.Second, "how long a new Debezium JVM works before it is timed")
	f.StringVar(&o.compression, "compression", "none", "for walpost and Debezium alike: none, gzip, snappy, lz4 or zstd")
	f.Func("walpost", "the `BINARY` to measure (default: this checkout's)", func(path string) (err error) {
		o.binary, err = filepath.Abs(path) // it runs in another folder
		return err
	})
	f.StringVar(&o.yaml, "yaml", "", "more config for walpost, as in '{buffer: 8MB}'")
	f.Var(o.env, "env", "a variable for walpost, as `NAME=VALUE`; may repeat")
	f.StringVar(&o.java, "java", "", "the `PROGRAM` that runs Debezium (default: java on PATH)")
	f.StringVar(&o.jvm, "jvm", tunedJVM, "JVM `FLAGS` of tuned Debezium in drains")
	f.StringVar(&o.latencyJVM, "latency-jvm", tunedJVM, "JVM `FLAGS` of tuned Debezium in the latency scenario")
	f.Var(o.tuning, "tuning", "a connector's `KEY=VALUE` for tuned Debezium in drains; may repeat; KEY= restores the default")
	f.Var(o.latencyTuning, "latency-tuning", "like -tuning, a `KEY=VALUE` for the latency scenario")
	f.IntVar(&o.gulpWindow, "gulp-window", 64<<10, "the discarding reader's SO_RCVBUF, in `BYTES`")
	f.IntVar(&o.gulpPauseMsec, "gulp-pause", 10, "the discarding reader's pause after a short read, in `MS`")
	if err := f.Parse(args); err != nil {
		return o, err
	}
	if o.runs < 1 || o.scale <= 0 || o.window <= 0 || o.gulpWindow < 1 || f.NArg() > 0 {
		return o, errors.New("-runs, -scale, -window and -gulp-window must be positive, and only flags are accepted")
	}
	if err := yaml.Unmarshal([]byte(o.yaml), &map[string]yaml.Node{}); err != nil {
		return o, fmt.Errorf("-yaml: %w", err)
	}
	o.contenders = strings.FieldsFunc(*rivals, func(r rune) bool { return r == ',' })
	for _, name := range o.contenders {
		if !slices.Contains(contenderNames, name) {
			return o, fmt.Errorf("there is no contender %q; choose from %s", name, strings.Join(contenderNames, ", "))
		}
	}
	for name := range strings.SplitSeq(*chosen, ",") {
		named := slices.DeleteFunc(scenarios(), func(s scenario) bool { return name != "all" && name != s.name && name != s.group })
		if len(named) == 0 {
			return o, fmt.Errorf("there is no scenario or group %q; -list prints them", name)
		}
		o.scenarios = append(o.scenarios, named...)
	}
	return o, nil
}

// field returns who runs: the usual contenders, or those of -contenders that are able to.
func (o options) field(usual, able []string) []string {
	if len(o.contenders) == 0 {
		return usual
	}
	return slices.DeleteFunc(slices.Clone(able), func(name string) bool {
		family, _, _ := strings.Cut(name, "-")
		return !slices.Contains(o.contenders, name) && !slices.Contains(o.contenders, family)
	})
}

func (o options) scaledEvents(n int) int { return max(10, int(float64(n)*o.scale)) }

func (o options) scaledPeriod(d time.Duration) time.Duration {
	return time.Duration(float64(d) * o.scale)
}
