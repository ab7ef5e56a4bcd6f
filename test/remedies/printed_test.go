package remedies

import (
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strings"
)

// printedError is a cause and its remedy, as walpost printed them.
type printedError struct{ cause, remedy string }

// jsonReport is a log record, or a report of check, status or /readyz, or one of its entries.
type jsonReport struct {
	Msg, Error, Cause, Found, Fix string
	Checks, Causes, Problems      []jsonReport
}

func (r jsonReport) listErrors() []printedError {
	printed := []printedError{{cmp.Or(r.Cause, r.Found, r.Error, r.Msg), r.Fix}}
	for _, entry := range slices.Concat(r.Checks, r.Causes, r.Problems) {
		printed = append(printed, entry.listErrors()...)
	}
	return printed
}

// findError returns the first error in output that contains both phrases.
func findError(output, cause, remedy string) (printedError, bool) {
	var printed []printedError
	var text strings.Builder
	for line := range strings.Lines(output) {
		var report jsonReport
		if json.Unmarshal([]byte(line), &report) == nil {
			printed = append(printed, report.listErrors()...)
		} else {
			text.WriteString(line)
		}
	}
	if textCause, textRemedy, found := strings.Cut(text.String(), "fix: "); found {
		printed = append(printed, printedError{textCause, textRemedy})
	}
	for _, candidate := range printed {
		if strings.Contains(candidate.cause, cause) && strings.Contains(candidate.remedy, remedy) {
			return candidate, true
		}
	}
	return printedError{}, false
}

var (
	statementPattern = regexp.MustCompile(`\b(?:ALTER|CREATE|DROP|GRANT|REVOKE|SELECT|UPDATE|DELETE) [^;]+;`)
	commandPattern   = regexp.MustCompile("`walpost ([^`]+)`")
	// hostedPattern matches the trailing alternatives for managed services.
	hostedPattern = regexp.MustCompile(`\((?:on )?RDS: .*\)`)
)

// applyPrintedRemedy executes every SQL statement in the remedy, or else its first walpost command.
func (s *scenario) applyPrintedRemedy() {
	s.t.Helper()
	if statementPattern.MatchString(s.printed.remedy) {
		s.executePrintedSQL()
	} else {
		s.runPrintedCommand("")
	}
}

// executePrintedSQL executes every SQL statement in the remedy as the superuser.
func (s *scenario) executePrintedSQL() {
	s.t.Helper()
	statements := statementPattern.FindAllString(hostedPattern.ReplaceAllString(s.printed.remedy, ""), -1)
	if len(statements) == 0 {
		s.t.Fatalf("remedy %q contains no SQL statement", s.printed.remedy)
	}
	for _, statement := range statements {
		s.Exec(statement)
	}
}

// runPrintedCommand runs the first walpost command in the remedy that contains phrase, confirms
// its prompt, and returns its standard output.
func (s *scenario) runPrintedCommand(phrase string) string {
	s.t.Helper()
	for _, match := range commandPattern.FindAllStringSubmatch(s.printed.remedy, -1) {
		if !strings.Contains(match[1], phrase) {
			continue
		}
		command := s.Command(strings.Fields(match[1])...)
		command.Stdin = "y\n"
		result := command.Run(s.t)
		if result.Code != 0 {
			s.t.Fatalf("the printed command %q exited %d", command.Args, result.Code)
		}
		return result.Stdout
	}
	s.t.Fatalf("remedy %q contains no walpost command with %q", s.printed.remedy, phrase)
	return ""
}
