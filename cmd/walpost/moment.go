package main

import (
	"errors"
	"strings"
	"time"
)

const momentForms = "RFC 3339, a date or date and time in UTC, or an age such as 90m"

// moment is a flag that holds a point in time.
type moment struct{ time.Time }

func (m *moment) Type() string { return "time" }

func (m *moment) String() string {
	if m.IsZero() {
		return ""
	}
	return m.Format(time.RFC3339)
}

func (m *moment) Set(text string) error {
	if age, err := time.ParseDuration(text); err == nil {
		m.Time = time.Now().Add(-age.Abs())
		return nil
	}
	// Postgres prints a space for the T, and may leave out the zone's minutes.
	text = strings.Replace(strings.ToUpper(strings.TrimSpace(text)), " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05Z07", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if at, err := time.Parse(layout, text); err == nil {
			m.Time = at
			return nil
		}
	}
	return errors.New("write " + momentForms)
}
