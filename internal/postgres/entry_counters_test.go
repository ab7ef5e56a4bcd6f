package postgres

import "testing"

func TestEntryCountersReportOnlyUnobservedRows(t *testing.T) {
	reading := func(inserted, deleted int64, oids ...uint32) EntryStatistics {
		return EntryStatistics{Enabled: true, Inserted: inserted, Deleted: deleted, OIDs: oids}
	}
	for name, c := range map[string]struct {
		readings    []EntryStatistics
		unexplained bool
	}{
		"row inserted and deleted unobserved": {[]EntryStatistics{reading(1, 0, 100), reading(2, 1, 100)}, true},
		"its delete counted later":            {[]EntryStatistics{reading(1, 0, 100), reading(2, 0, 100), reading(2, 1, 100)}, true},
		"observed row, counted later":         {[]EntryStatistics{reading(0, 0), reading(0, 0, 100), reading(0, 0), reading(1, 1)}, false},
		"row replaced":                        {[]EntryStatistics{reading(1, 0, 100), reading(2, 1, 101)}, false},
		"earlier insert counted late":         {[]EntryStatistics{reading(0, 0, 100), reading(1, 0, 100), reading(1, 1)}, false},
		"statistics reset":                    {[]EntryStatistics{reading(5, 4, 100), reading(0, 0, 100)}, false},
		"unobserved row after a reset":        {[]EntryStatistics{reading(5, 4, 100), reading(0, 0, 100), reading(1, 1, 100)}, true},
	} {
		var counters EntryCounters
		for i, statistics := range c.readings {
			counters = counters.advance(statistics)
			if expected := c.unexplained && i == len(c.readings)-1; counters.Unexplained != expected {
				t.Errorf("%s: Unexplained is %t after reading %d, expected %t", name, counters.Unexplained, i, expected)
			}
		}
	}
}
