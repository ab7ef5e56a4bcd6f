// Command cmd is the long chaos run. Run it with "make chaos". It exits 1 if an
// event is lost, invented, out of order, misplaced or altered, or if a relay exits
// by itself, stalls, reports a false gap or fails to report a real one.
package main

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/walpost/walpost/test/chaos"
	"github.com/walpost/walpost/test/rig"
)

const faultScheduleName = "faults"

func main() {
	scheduleNames := []string{chaos.OperatorSchedule.Name, chaos.MaintenanceSchedule.Name, faultScheduleName}
	schedules := flag.String("schedules", strings.Join(scheduleNames, ","), "comma-separated `names` of the schedules to run")
	actionCount := flag.Int("actions", 500, "number of actions in each of the operator and maintenance schedules")
	actionPattern := regexp.MustCompile("")
	flag.TextVar(actionPattern, "match", actionPattern, "run only the actions whose names match this `regexp`")
	opts := chaos.Options{Kinds: chaos.AllKinds}
	flag.Uint64Var(&opts.Seed, "seed", 0, "seed of the faults, the actions and the writers; 0 picks one")
	flag.IntVar(&opts.Faults, "faults", 500, "least number of faults")
	flag.IntVar(&opts.Events, "events", 2_000_000, "least number of committed events")
	flag.IntVar(&opts.Rate, "rate", 3200, "events written a second")
	flag.BoolVar(&opts.ExactlyOnce, "exactly-once", false, "run the fault schedule with delivery: exactly-once, and fail on a duplicate")
	journal := flag.String("journal", "", "`file` to get the time of each fault and action, and the log of every relay")
	flag.Parse()
	if *actionCount < 1 || opts.Faults < 1 || opts.Events < 1 || opts.Rate < 1 || flag.NArg() > 0 {
		fmt.Fprintln(os.Stderr, "counts must be positive, and only flags are accepted")
		os.Exit(2)
	}
	selected := strings.Split(*schedules, ",")
	for _, name := range selected {
		if !slices.Contains(scheduleNames, name) {
			fmt.Fprintf(os.Stderr, "-schedules has the unknown name %q; expected any of %s\n", name, strings.Join(scheduleNames, ", "))
			os.Exit(2)
		}
	}
	if opts.Seed == 0 {
		opts.Seed = 1 + rand.Uint64N(1_000_000)
	}

	rig.Main(func(t *rig.Program) int {
		if *journal != "" {
			file, err := os.Create(*journal)
			if err != nil {
				t.Fatalf("create the journal: %v", err)
			}
			t.Cleanup(func() { _ = file.Close() })
			opts.Journal = file
		}
		fmt.Printf("seed %d; Postgres %d; %d cores, %s/%s\n", opts.Seed, rig.PostgresVersion(t), runtime.NumCPU(), runtime.GOOS, runtime.GOARCH)
		startActionKafka := sync.OnceValue(func() *rig.Kafka { return chaos.StartActionKafka(t) })
		for _, schedule := range []chaos.ActionSchedule{chaos.OperatorSchedule, chaos.MaintenanceSchedule} {
			if slices.Contains(selected, schedule.Name) {
				fmt.Printf("%s schedule: %d actions, 1 broker\n", schedule.Name, *actionCount)
				fmt.Printf("\n%s\n", chaos.RunActions(t, startActionKafka(),
					chaos.ActionOptions{Schedule: schedule.FilterActions(actionPattern), Seed: opts.Seed, ActionCount: *actionCount, Journal: opts.Journal}))
			}
		}
		if slices.Contains(selected, faultScheduleName) {
			runFaults(t, opts)
		}
		if t.Failed() {
			return 1
		}
		fmt.Println("PASS")
		return 0
	})
}

func runFaults(t rig.T, opts chaos.Options) {
	fmt.Printf("fault schedule: at least %d faults and %d events, 3 brokers\n", opts.Faults, opts.Events)
	report := chaos.Run(t, chaos.StartKafka(t), opts)
	fmt.Printf("\n%s\n", report)
	if err := report.Err(); err != nil {
		t.Errorf("%v", err)
	}
}
