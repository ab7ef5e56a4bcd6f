// Package fault is the error that an operator reads: a cause and its remedy.
package fault

import (
	"errors"
	"fmt"
)

// Kind tells callers whether waiting can help, and which exit code fits.
type Kind int

const (
	// Outage passes without anyone changing walpost's setup. Plain errors are outages.
	Outage Kind = iota
	// Setup needs a change on a server, such as a grant or a setting.
	Setup
	// Usage needs a change of flags or config.
	Usage
)

// Error is a cause with a remedy. Neither may hold a password or a payload.
type Error struct {
	Kind   Kind
	Cause  error
	Remedy string
}

// New formats the cause as fmt.Errorf does.
func New(kind Kind, format string, args ...any) *Error {
	return &Error{Kind: kind, Cause: fmt.Errorf(format, args...)}
}

// Fix sets the remedy and returns e.
func (e *Error) Fix(format string, args ...any) *Error {
	e.Remedy = fmt.Sprintf(format, args...)
	return e
}

func (e *Error) Error() string { return e.Cause.Error() }
func (e *Error) Unwrap() error { return e.Cause }

// KindOf returns the kind of the outermost Error in err.
func KindOf(err error) Kind {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Kind
	}
	return Outage
}

// RemedyOf returns the outermost remedy in err, or "".
func RemedyOf(err error) string {
	e, ok := errors.AsType[*Error](err)
	switch {
	case !ok:
		return ""
	case e.Remedy == "":
		return RemedyOf(e.Cause)
	}
	return e.Remedy
}

// Explain returns the cause and, on a line below it, the remedy.
func Explain(err error) string {
	if remedy := RemedyOf(err); remedy != "" {
		return err.Error() + "\nfix: " + remedy
	}
	return err.Error()
}
