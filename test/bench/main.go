// Command bench races walpost against Debezium, pg_recvlogical, bare readers and its
// previous release, on real Postgres and real Kafka. Run it with "make bench";
// docs/benchmark.md gives the method. It exits 1 if a scenario fails or walpost misses a target.
package main

import (
	"bufio"
	"encoding/csv"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/walpost/walpost/test/bench/results"
	"github.com/walpost/walpost/test/rig"
)

func main() {
	playRole()
	opts, err := parseOptions(os.Args[1:])
	if errors.Is(err, flag.ErrHelp) {
		return
	} else if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(2)
	}
	rig.Main(func(t *rig.Program) int {
		distant := slices.ContainsFunc(opts.scenarios, func(s scenario) bool { return s.distant })
		if opts.stdin && os.Geteuid() == 0 || distant && !opts.report && !opts.list {
			rig.PreviousBinary(t) // its build may download modules, which is impossible after Isolate
			rig.Isolate(t)
		}
		l := newLab(t)
		if opts.stdin {
			l.serve()
		} else if !l.run(opts) {
			return 1
		}
		return 0
	})
}

// serve runs each line of the standard input as more flags, on the same servers and backlogs.
func (l *lab) serve() {
	fmt.Println("ready")
	for lines := bufio.NewScanner(os.Stdin); lines.Scan() && lines.Text() != "quit"; fmt.Println("ready") {
		fmt.Println(">", lines.Text())
		words := csv.NewReader(strings.NewReader(strings.TrimSpace(lines.Text())))
		words.Comma, words.TrimLeadingSpace = ' ', true
		args, err := words.Read()
		var opts options
		if err == nil {
			opts, err = parseOptions(slices.Concat(os.Args[1:], args))
		}
		if err != nil {
			fmt.Println("not run:", err)
			continue
		}
		l.run(opts)
	}
}

// run measures the chosen scenarios, and reports whether all went well.
func (l *lab) run(opts options) bool {
	if opts.list {
		for _, s := range opts.scenarios {
			fmt.Printf("%-23s %-9s %s\n", s.name, s.group, s.about)
		}
		return true
	}
	var err error
	l.options, l.failures, l.began = opts, nil, time.Now()
	l.results, err = results.Load(opts.resultsFile)
	must(l.t, err)
	var targets []results.Target
	for _, s := range opts.scenarios {
		targets = append(targets, s.targets...)
		if opts.report {
			continue
		}
		began := time.Now()
		fmt.Printf("\n== %s: %s\n", s.name, s.about)
		l.attempt(s.name, func(t rig.T) { s.run(l, t) })
		fmt.Printf("%s took %s\n", s.name, time.Since(began).Round(time.Second))
		if len(opts.scenarios) > 1 {
			l.results.Judge(os.Stdout, s.targets)
		}
	}

	fmt.Println()
	slices.DeleteFunc(slices.Clone(l.results), func(series results.Series) bool {
		return !slices.ContainsFunc(opts.scenarios, func(s scenario) bool { return strings.HasPrefix(series.Scenario+"/", s.name+"/") })
	}).PrintFigures(os.Stdout)
	fmt.Println()
	missed := l.results.Judge(os.Stdout, targets)
	if len(l.results) > 0 {
		chart := strings.TrimSuffix(opts.resultsFile, filepath.Ext(opts.resultsFile)) + ".svg"
		must(l.t, os.WriteFile(chart, []byte(l.results.Chart(chartPanels(), chartBars)), 0o644))
		fmt.Printf("\nThe figures are in %s, and drawn in %s.\n", opts.resultsFile, chart)
	}
	for _, what := range l.failures {
		fmt.Println("FAILED:", what)
	}
	return missed == 0 && len(l.failures) == 0
}
