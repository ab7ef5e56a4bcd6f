package chaos

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/walpost/walpost/test/rig"
)

// problem is an entry of "causes" in `walpost status --json`.
type problem struct {
	Kind  string `json:"kind"`
	Cause string `json:"cause"`
	Fix   string `json:"fix"`
}

// remedy is the executable part of a gap's printed fix.
type remedy struct {
	statements []string
	// commands holds the arguments of each walpost command, in the printed order.
	commands [][]string
}

var (
	statementPattern = regexp.MustCompile(`\b(?:ALTER|CREATE|DROP|GRANT|SELECT) [^;]+;`)
	commandPattern   = regexp.MustCompile("`walpost ([^`]+)`")
)

// parseRemedy returns the SQL statements in fix and the commands that precede the
// alternative `walpost recover --accept-gap`.
func parseRemedy(fix string) (remedy, error) {
	parsed := remedy{statements: statementPattern.FindAllString(fix, -1)}
	for _, match := range commandPattern.FindAllStringSubmatch(fix, -1) {
		args := strings.Fields(match[1])
		if slices.Contains(args, "--accept-gap") {
			break
		}
		parsed.commands = append(parsed.commands, args)
	}
	if len(parsed.commands) == 0 {
		return remedy{}, fmt.Errorf("fix %q names no command that resends events", fix)
	}
	return parsed, nil
}

// runCommand runs walpost with the relays' config, directly connected to Postgres.
func (w *world) runCommand(args ...string) rig.Result {
	commandScope := &scope{T: w.t}
	defer commandScope.close()
	result := rig.Command{Binary: w.binary, Config: w.config, Args: slices.Concat(args, []string{"--postgres", w.pg.URL()})}.Run(commandScope)
	w.journal.Printf("walpost %s exited %d:\n%s%s", strings.Join(args, " "), result.Code, result.Stdout, result.Stderr)
	return result
}

// readStatusGap returns the gap that `walpost status` finds in the database, or nil.
func (w *world) readStatusGap() *problem {
	result := w.runCommand("status", "--json", "--listen", w.unusedAddr)
	var report struct {
		Causes []problem `json:"causes"`
	}
	if err := json.Unmarshal([]byte(result.Stdout), &report); err != nil {
		w.t.Fatalf("parse the output of walpost status (exit code %d): %v\n%s", result.Code, err, result.Stderr)
	}
	for _, cause := range report.Causes {
		if cause.Kind == "gap" {
			return &cause
		}
	}
	return nil
}

// applyRemedy executes the printed fix of gap.
func (e *environment) applyRemedy(gap *problem) {
	e.logStep("remedy for %q: %s", gap.Cause, gap.Fix)
	parsed, err := parseRemedy(gap.Fix)
	if err != nil {
		e.t.Fatalf("%v", err)
	}
	for _, statement := range parsed.statements {
		// A stored repair can predate an action that undid the change or renamed the table.
		if err := e.tryExecute(statement); err != nil && !hasSQLState(err, duplicateObject, undefinedObject, undefinedTable) {
			e.t.Fatalf("the printed repair %q failed: %v", statement, err)
		}
	}
	e.report.RemedyCount++
	for _, args := range parsed.commands {
		args = append(args, "--kafka", e.kafka.Addr())
		if args[0] != "verify" {
			args = append(args, "--yes")
		}
		result := e.runCommand(args...)
		// verify exits 1 if events are missing, which is expected during a gap.
		if result.Code == 0 || result.Code == 1 && args[0] == "verify" {
			continue
		}
		// recover must not clear a gap that was recorded while it ran. The caller then
		// applies the remedy that status prints now.
		if current := e.readStatusGap(); result.Code == 1 && current != nil && *current != *gap {
			return
		}
		e.t.Fatalf("the printed command %q exited %d:\n%s%s", args, result.Code, result.Stdout, result.Stderr)
	}
}
