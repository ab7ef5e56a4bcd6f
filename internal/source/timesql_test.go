package source

import (
	"testing"
	"time"

	"github.com/walpost/walpost/internal/config"
)

func TestWallTimeBoundsAreExactAroundTransitions(t *testing.T) {
	for name, day := range map[config.TimeZone][]string{
		"America/Los_Angeles": {"2026-03-08", "2026-11-01"}, "Australia/Lord_Howe": {"2026-04-04", "2026-10-03"},
		"Pacific/Kiritimati": {"2026-01-01"}, "Etc/GMT+12": {"2026-01-01"}, "UTC": {"2026-01-01"},
	} {
		zone := name.Location()
		for _, date := range day {
			start, _ := time.Parse(time.DateOnly, date)
			const step = 10 * time.Minute
			for bound := start; bound.Before(start.Add(24 * time.Hour)); bound = bound.Add(step) {
				earliest, latest := computeWallTime(bound, zone), computeWallTime(bound, zone)
				for distance := step; distance < 3*time.Hour; distance += step {
					if wall := computeWallTime(bound.Add(distance), zone); wall.Before(earliest) {
						earliest = wall
					}
					if wall := computeWallTime(bound.Add(-distance), zone).Add(step); wall.After(latest) {
						latest = wall
					}
				}
				if got := computeEarliestWallTime(bound, zone); !got.Equal(earliest) || computeEarliestWallTime(bound, nil).After(earliest) {
					t.Errorf("%s: earliest wall time since %s is %s, expected %s", name, bound, got, earliest)
				}
				if got := computeLatestWallTime(bound, zone); !got.Equal(latest) || computeLatestWallTime(bound, nil).Before(latest) {
					t.Errorf("%s: latest wall time until %s is %s, expected %s", name, bound, got, latest)
				}
			}
		}
	}
}
