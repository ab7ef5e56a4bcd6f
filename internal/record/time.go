package record

import (
	"bytes"
	"regexp"
	"strconv"
	"time"
)

const dateLength = len("2006-01-02")

// parseTime reads a timestamp as Postgres prints it under DateStyle=ISO and
// TimeZone=UTC, milliseconds since 1970, or RFC 3339. A time without a zone is returned
// as if it were UTC, with zoneless set.
// It fails for infinity and for years that RFC 3339 cannot write.
func parseTime(text []byte) (at time.Time, zoneless, ok bool) {
	if len(text) <= dateLength || text[4] != '-' {
		millis, err := strconv.ParseInt(string(text), 10, 64)
		at = time.UnixMilli(millis).UTC()
		return at, false, err == nil && at.Year() >= 1 && at.Year() <= 9999
	}
	// Rewritten as RFC 3339, for which package time has a path that does not allocate.
	var buf [48]byte
	if len(text) > len(buf)-3 {
		return time.Time{}, false, false
	}
	s := append(buf[:0], text...)
	s[dateLength] = 'T'
	switch end := len(s); {
	case string(s[end-3:]) == "+00":
		s = append(s[:end-3], 'Z')
	case s[end-3] == '+' || s[end-3] == '-':
		s = append(s, ":00"...)
	case s[end-1] != 'Z' && s[end-6] != '+' && s[end-6] != '-':
		s, zoneless = append(s, 'Z'), true
	}
	err := at.UnmarshalText(s)
	at = at.UTC()
	return at, zoneless, err == nil && at.Year() >= 1 && at.Year() <= 9999
}

// The range of RFC 3339, at the precision of Postgres.
var (
	minTime = time.Date(1, time.January, 1, 0, 0, 0, 0, time.UTC)
	maxTime = time.Date(9999, time.December, 31, 23, 59, 59, 999_999_000, time.UTC)
)

var yearAfter9999 = regexp.MustCompile(`^\d{5,}-\d\d-\d\d[ T]`)

// clampTime returns minTime or maxTime for a timestamp outside the range of RFC 3339.
func clampTime(text []byte) (time.Time, bool) {
	switch {
	case string(text) == "-infinity", bytes.HasSuffix(text, []byte(" BC")):
		return minTime, true
	case string(text) == "infinity", yearAfter9999.Match(text):
		return maxTime, true
	}
	return time.Time{}, false
}

// maxZoneOffset exceeds the UTC offset of every zone.
const maxZoneOffset = 24 * time.Hour

// timeParser is parseTime for a mapping. It serves one goroutine.
type timeParser struct {
	// zone applies to times without one. If it is nil, they are UTC.
	zone *time.Location
	// offset applies to the wall times from validFrom to validUntil, which saves a zone lookup per event.
	offset                time.Duration
	validFrom, validUntil time.Time
}

func (p *timeParser) parse(text []byte) (time.Time, bool) {
	at, zoneless, ok := parseTime(text)
	if !ok || !zoneless || p.zone == nil {
		return at, ok
	}
	if !at.After(p.validFrom) || !at.Before(p.validUntil) {
		instant := resolveWallTime(at, p.zone)
		start, end := instant.In(p.zone).ZoneBounds()
		if end.IsZero() {
			end = maxTime
		}
		p.offset, p.validFrom, p.validUntil = at.Sub(instant), start.Add(maxZoneOffset), end.Add(-maxZoneOffset)
	}
	switch at = at.Add(-p.offset); {
	case at.Before(minTime):
		return minTime, true
	case at.After(maxTime):
		return maxTime, true
	}
	return at, true
}

// resolveWallTime returns the instant at which the clocks of zone show wall, whose own
// location is UTC. Like Postgres, it takes the later instant for a wall time that occurs
// twice, and the earlier offset for one that is skipped. time.Date leaves both unspecified.
func resolveWallTime(wall time.Time, zone *time.Location) time.Time {
	offsetAt := func(instant time.Time) time.Duration {
		_, seconds := instant.In(zone).Zone()
		return time.Duration(seconds) * time.Second
	}
	if laterOffset := offsetAt(wall.Add(maxZoneOffset)); offsetAt(wall.Add(-laterOffset)) == laterOffset {
		return wall.Add(-laterOffset)
	}
	return wall.Add(-offsetAt(wall.Add(-maxZoneOffset)))
}
