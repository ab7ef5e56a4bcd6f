package source

import (
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/record"
	"github.com/walpost/walpost/replication"
)

// The UTC offsets of the world's zones lie between these.
const (
	minZoneOffset = -12 * time.Hour
	maxZoneOffset = 14 * time.Hour
)

// SQL patterns for the forms of a time in a text column.
const (
	millisPattern   = `'^[0-9]{1,15}$'`
	zonelessPattern = `'^[0-9]{4}-[0-9]{2}-[0-9]{2}([T ][0-9:.]+)?$'`
	zonedPattern    = `'^[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9:.]+(Z|[+-][0-9:]+)$'`
)

// compareTime returns an SQL comparison of a time column with a moment. It takes a time
// without a zone for UTC, so it is exact only for timestamptz and bigint.
func compareTime(column *decoder.Column, operator string, at time.Time) string {
	name := replication.Quote(column.Name)
	if column.Type == pgtype.Int8OID {
		return fmt.Sprintf("%s %s %d", name, operator, at.UnixMilli())
	}
	return fmt.Sprintf("%s::timestamptz %s '%s'", name, operator, at.UTC().Format(time.RFC3339Nano))
}

// formatTimeBound returns an SQL condition that holds for every row whose time may be
// at or after at (operator ">=") or before it (operator "<").
func formatTimeBound(hints record.Hints, operator string, at time.Time) string {
	column, name := hints.Time, replication.Quote(hints.Time.Name)
	computeBound := computeLatestWallTime
	if operator == ">=" {
		computeBound = computeEarliestWallTime
	}
	wall := computeBound(at, hints.TimeZone)
	switch column.Type {
	case pgtype.Int8OID, pgtype.TimestamptzOID:
		return compareTime(column, operator, at)
	case pgtype.TimestampOID:
		return fmt.Sprintf("%s %s '%s'", name, operator, wall.Format("2006-01-02 15:04:05.999999999"))
	}
	// Postgres parses more forms than these, of which it is unknown whether they have a zone.
	return fmt.Sprintf("CASE WHEN %[1]s::text ~ %[2]s THEN %[1]s::text::int8 %[3]s %[4]d WHEN %[1]s::text ~ %[5]s THEN %[6]s WHEN %[1]s::text ~ %[7]s THEN %[8]s ELSE %[9]s END",
		name, millisPattern, operator, at.UnixMilli(), zonedPattern, compareTime(column, operator, at),
		zonelessPattern, compareTime(column, operator, wall), compareTime(column, operator, computeBound(at, nil)))
}

// computeWallTime returns what the clocks of zone show at an instant, with location UTC.
func computeWallTime(at time.Time, zone *time.Location) time.Time {
	_, seconds := at.In(zone).Zone()
	return at.UTC().Add(time.Duration(seconds) * time.Second)
}

// computeEarliestWallTime returns the lowest time that the clocks of zone show from since
// on, which is not the one at since if they are set back soon after. A nil zone is any zone.
func computeEarliestWallTime(since time.Time, zone *time.Location) time.Time {
	if zone == nil {
		return since.UTC().Add(minZoneOffset)
	}
	wall := computeWallTime(since, zone)
	if _, end := since.In(zone).ZoneBounds(); !end.IsZero() && computeWallTime(end, zone).Before(wall) {
		return computeWallTime(end, zone)
	}
	return wall
}

// computeLatestWallTime returns the exclusive upper bound of the times that the clocks of
// zone show before until. A nil zone is any zone.
func computeLatestWallTime(until time.Time, zone *time.Location) time.Time {
	if zone == nil {
		return until.UTC().Add(maxZoneOffset)
	}
	wall := computeWallTime(until, zone)
	if start, _ := until.In(zone).ZoneBounds(); !start.IsZero() {
		if beforeTransition := computeWallTime(start.Add(-time.Second), zone).Add(time.Second); beforeTransition.After(wall) {
			return beforeTransition
		}
	}
	return wall
}

// formatInstant returns an SQL expression for a row's time as a timestamptz, which is NULL
// if the time is infinite or BC. Without hints.TimeZone, a time that has no zone is UTC.
func formatInstant(hints record.Hints) string {
	name := replication.Quote(hints.Time.Name)
	zoneless := name + "::timestamptz"
	if hints.TimeZone != nil {
		zoneless = name + "::timestamp AT TIME ZONE " + replication.Literal(hints.TimeZone.String())
	}
	var instant string
	switch hints.Time.Type {
	case pgtype.Int8OID:
		return "to_timestamp(" + name + " / 1000.0)"
	case pgtype.TimestamptzOID:
		instant = name
	case pgtype.TimestampOID:
		instant = zoneless
	default:
		instant = fmt.Sprintf("CASE WHEN %[1]s::text ~ %[2]s THEN to_timestamp(%[1]s::text::int8 / 1000.0) WHEN %[1]s::text ~ %[3]s THEN %[4]s ELSE %[1]s::timestamptz END",
			name, millisPattern, zonelessPattern, zoneless)
	}
	return fmt.Sprintf("CASE WHEN %[1]s > '0001-01-02' AND %[1]s < 'infinity' THEN %[1]s END", "("+instant+")")
}
