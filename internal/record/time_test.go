package record

import (
	"testing"

	"github.com/walpost/walpost/internal/config"
)

func TestOccurredAtInAConfiguredZone(t *testing.T) {
	env := envelope("id=1", "payload", "created_at")
	mapping := bind(t, Standard{Mapping: config.Mapping{TimeZone: "America/Los_Angeles"}}, env.Relation)
	var event Event
	// In this order, so that each value meets the offset cached for the one before.
	for _, c := range [][2]string{
		{"2026-01-15 12:00:00.5", "2026-01-15T20:00:00.5Z"},
		{"2026-03-08 01:59:59", "2026-03-08T09:59:59Z"},
		{"2026-03-08 02:30:00", "2026-03-08T10:30:00Z"}, // skipped by DST
		{"2026-03-08 03:00:00", "2026-03-08T10:00:00Z"},
		{"2026-07-15T12:00:00", "2026-07-15T19:00:00Z"},
		{"2026-11-01 00:59:59", "2026-11-01T07:59:59Z"},
		{"2026-11-01 01:30:00", "2026-11-01T09:30:00Z"}, // occurs twice
		{"2026-07-15T12:00:00+02:00", "2026-07-15T10:00:00Z"},
		{"1700000000000", "2023-11-14T22:13:20Z"},
		{"infinity", "9999-12-31T23:59:59.999999Z"},
		{"12024-03-01 10:00:00", "9999-12-31T23:59:59.999999Z"},
		{"9999-12-31 23:00:00", "9999-12-31T23:59:59.999999Z"},
		{"-infinity", "0001-01-01T00:00:00Z"},
		{"0044-03-15 12:00:00+00 BC", "0001-01-01T00:00:00Z"},
		{"2026-01-15 12:00:00", "2026-01-15T20:00:00Z"},
	} {
		env.Values[2] = []byte(c[0])
		if err := mapping.Build(env, &event); err != nil || string(event.Header(headerOccurredAt)) != c[1] {
			t.Errorf("occurred_at of %s is %s (error %v), expected %s", c[0], event.Header(headerOccurredAt), err, c[1])
		}
	}
	if count := testing.AllocsPerRun(100, func() { _ = mapping.Build(env, &event) }); count != 0 {
		t.Errorf("Build allocates %v times, expected 0", count)
	}
}

func TestTimeOfAZonelessValueNeedsAZone(t *testing.T) {
	env := envelope("id=1", "payload", "created_at=2026-01-15 12:00:00")
	if at, ok := HintsFor(env.Relation, config.Mapping{}, nil).TimeOf(env); ok {
		t.Errorf("time without time_zone is %s, expected none", at)
	}
	if at, ok := HintsFor(env.Relation, config.Mapping{TimeZone: "Asia/Tokyo"}, nil).TimeOf(env); !ok || at.Hour() != 3 {
		t.Errorf("time in Asia/Tokyo is %s, expected 03:00 UTC", at)
	}
}
