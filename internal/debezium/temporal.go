package debezium

import (
	"bytes"
	"errors"
	"math"
	"time"

	"github.com/walpost/walpost/internal/debezium/connect"
)

const (
	milliTimestamp = "io.debezium.time.Timestamp"
	microTimestamp = "io.debezium.time.MicroTimestamp"
	nanoTimestamp  = "io.debezium.time.NanoTimestamp"
)

// unitsPerMilli holds the types that the router takes for a record's timestamp.
var unitsPerMilli = map[string]int64{milliTimestamp: 1, microTimestamp: 1e3, nanoTimestamp: 1e6}

// infinities holds Debezium's numbers for the infinite timestamps, by schema name.
var infinities = map[string]map[string]int64{
	"infinity":  {milliTimestamp: 9223372036825200000, microTimestamp: math.MaxInt64, nanoTimestamp: math.MaxInt64},
	"-infinity": {milliTimestamp: -9223372036832400000, microTimestamp: math.MinInt64, nanoTimestamp: math.MinInt64},
}

var errInfinite = errors.New("the value is infinite, which walpost cannot put in this Debezium type")

// parseTime reads a date or timestamp in Postgres's ISO style. Unlike time.Parse
// it takes years of more than four digits and before Christ, and allocates nothing.
func parseTime(text []byte) (time.Time, error) {
	if _, infinite := infinities[string(text)]; infinite {
		return time.Time{}, errInfinite
	}
	text, bc := bytes.CutSuffix(text, []byte(" BC"))
	const separators = "-- ::."
	var parts [len(separators) + 1]int
	at, digits := 0, 0
	for _, c := range bytes.TrimSuffix(text, []byte("+00")) {
		switch {
		case c-'0' <= 9 && digits < 9:
			parts[at], digits = parts[at]*10+int(c-'0'), digits+1
		case at < len(separators) && c == separators[at] && digits > 0:
			at, digits = at+1, 0
		default:
			return time.Time{}, errMalformed
		}
	}
	if at < 2 || digits == 0 {
		return time.Time{}, errMalformed
	}
	for ; digits < 9; digits++ {
		parts[6] *= 10
	}
	if bc {
		parts[0] = 1 - parts[0]
	}
	return time.Date(parts[0], time.Month(parts[1]), parts[2], parts[3], parts[4], parts[5], parts[6], time.UTC), nil
}

// countColumn holds a time as a number of units since 1970.
func countColumn(t connect.Type, name string, count func(time.Time) int64) column {
	return column{connect.Schema{Type: t}, func(a *connect.Arena, text []byte) (*connect.Value, error) {
		if n, infinite := infinities[string(text)][name]; infinite {
			return a.Integer(t, n), nil
		}
		when, err := parseTime(text)
		if err != nil {
			return nil, err
		}
		return a.Integer(t, count(when)), nil
	}}.named(name)
}

// isoColumn holds a time as text.
func isoColumn(name, layout string) column {
	return column{connect.Schema{Type: connect.String}, func(a *connect.Arena, text []byte) (*connect.Value, error) {
		if _, infinite := infinities[string(text)]; infinite && name == zonedTimestamp {
			return a.Scalar(connect.String, text), nil
		}
		when, err := parseTime(text)
		if err != nil {
			return nil, err
		}
		out := a.Buffer(40)
		if when.Year() > 9999 {
			out = append(out, '+')
		}
		return a.Scalar(connect.String, when.AppendFormat(out, layout)), nil
	}}.named(name)
}

func dateColumn(mode string) column {
	days := func(t time.Time) int64 { return t.Unix() / (24 * 60 * 60) }
	switch mode {
	case "connect":
		return countColumn(connect.Date, "org.apache.kafka.connect.data.Date", days)
	case "isostring":
		return isoColumn("io.debezium.time.IsoDate", "2006-01-02Z")
	}
	return countColumn(connect.Int32, "io.debezium.time.Date", days)
}

func timestampColumn(precision int32, mode string) column {
	switch {
	case mode == "connect":
		return countColumn(connect.Timestamp, "org.apache.kafka.connect.data.Timestamp", time.Time.UnixMilli)
	case mode == "isostring":
		return isoColumn("io.debezium.time.IsoTimestamp", "2006-01-02T15:04:05.999999Z")
	case mode == "nanoseconds":
		return countColumn(connect.Int64, nanoTimestamp, time.Time.UnixNano)
	case mode != "microseconds" && precision >= 0 && precision <= 3:
		return countColumn(connect.Int64, milliTimestamp, time.Time.UnixMilli)
	}
	return countColumn(connect.Int64, microTimestamp, time.Time.UnixMicro)
}

const zonedTimestamp = "io.debezium.time.ZonedTimestamp"

func zonedColumn(precision int32) column {
	fraction := ".000000"
	if precision == 0 {
		fraction = ""
	} else if precision > 0 && precision < 6 {
		fraction = fraction[:1+precision]
	}
	return isoColumn(zonedTimestamp, "2006-01-02T15:04:05"+fraction+"Z")
}
