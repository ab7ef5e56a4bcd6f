// Package health is the one place that says whether events flow. /readyz, the
// ready metric and the log all read from it, so they cannot disagree.
package health

import (
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/walpost/walpost/internal/fault"
)

// Role is what the relay is doing.
type Role string

// Only Starting is unready by itself.
const (
	Starting    Role = "starting"
	Backfilling Role = "backfilling"
	Leader      Role = "leader"
	Standby     Role = "standby"
)

// Source is the part that reports a problem. It is also a metric's label.
type Source string

// The sources of problems.
const (
	Postgres    Source = "postgres"
	Kafka       Source = "kafka"
	Gap         Source = "gap"
	Mapping     Source = "mapping"
	DeadLetters Source = "dead_letters"
	Checkpoint  Source = "checkpoint"
	Progress    Source = "progress"
)

// The sources that have only notes.
const (
	Schema      Source = "schema"
	Cleanup     Source = "cleanup"
	Undelivered Source = "undelivered_rows"
)

// Sources lists the sources of problems.
var Sources = []Source{Postgres, Kafka, Gap, Mapping, DeadLetters, Checkpoint, Progress}

const (
	// A lasting problem is logged again after remindEvery; a changed one, after quietFor.
	remindEvery = time.Minute
	quietFor    = 2 * time.Second
	// mostShown keeps a fault of every topic from flooding the log and /readyz.
	mostShown = 10
)

// Board is safe for concurrent use.
type Board struct {
	log *slog.Logger

	mu       sync.Mutex
	role     Role
	notes    map[Source]string
	problems map[Source]*report
	observer func(Source, error)
}

type report struct {
	errs     []error
	logged   string
	loggedAt time.Time
}

// New returns a board in the role Starting.
func New(log *slog.Logger) *Board {
	return &Board{log: log, role: Starting, notes: map[Source]string{}, problems: map[Source]*report{}}
}

// OnProblem names who is told of each problem that a source did not have just before.
// It must not call the board.
func (b *Board) OnProblem(observer func(Source, error)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.observer = observer
}

// SetRole records what the relay is doing.
func (b *Board) SetRole(role Role) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.role = role
}

// SetNote replaces a source's line in the report, which does not make the relay unready.
// An empty note removes it. It reports whether the note has changed.
func (b *Board) SetNote(source Source, note string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	changed := b.notes[source] != note
	if b.notes[source] = note; note == "" {
		delete(b.notes, source)
	}
	return changed
}

// Set replaces a source's problems and logs what is new. With none, it is well again.
func (b *Board) Set(source Source, errs ...error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	r := b.problems[source]
	if len(errs) == 0 {
		if r != nil {
			delete(b.problems, source)
			b.log.Info("problem cleared", "source", source)
		}
		return
	}
	if r == nil {
		r = &report{}
		b.problems[source] = r
	}
	errs = errs[:min(len(errs), mostShown)]
	for _, err := range errs {
		if b.observer != nil && !slices.ContainsFunc(r.errs, func(old error) bool { return old.Error() == err.Error() }) {
			b.observer(source, err)
		}
	}
	r.errs = errs
	text, since := fmt.Sprint(r.errs), time.Since(r.loggedAt)
	if since > remindEvery || text != r.logged && since > quietFor {
		r.logged, r.loggedAt = text, time.Now()
		for _, err := range r.errs {
			b.log.Error(err.Error(), "source", source, "fix", fault.RemedyOf(err))
		}
	}
}

// Forget drops a source's problems without calling them solved, because whoever
// watched them is gone.
func (b *Board) Forget(source Source) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.problems, source)
}

// Report is the board at one moment.
type Report struct {
	Role     Role
	Notes    map[Source]string
	Problems map[Source][]error
}

// Report returns the current state.
func (b *Board) Report() Report {
	b.mu.Lock()
	defer b.mu.Unlock()
	r := Report{Role: b.role, Notes: maps.Clone(b.notes), Problems: map[Source][]error{}}
	for source, problem := range b.problems {
		r.Problems[source] = problem.errs
	}
	return r
}

// Ready reports whether events flow, or would if this relay were the leader.
func (r Report) Ready() bool { return r.Role != Starting && len(r.Problems) == 0 }

// String is the body of /readyz.
func (r Report) String() string {
	var text strings.Builder
	if !r.Ready() {
		text.WriteString("not ")
	}
	fmt.Fprintf(&text, "ready: %s\n", r.Role)
	for _, source := range slices.Sorted(maps.Keys(r.Problems)) {
		for _, err := range r.Problems[source] {
			fmt.Fprintf(&text, "%s: %s\n", source, fault.Explain(err))
		}
	}
	for _, source := range slices.Sorted(maps.Keys(r.Notes)) {
		fmt.Fprintf(&text, "note: %s\n", r.Notes[source])
	}
	return text.String()
}
