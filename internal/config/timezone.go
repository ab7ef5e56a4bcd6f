package config

import (
	"fmt"
	"sync"
	"time"
	_ "time/tzdata" // the static binary may run on a host without a zone database
)

// TimeZone is an IANA time zone name, or empty.
type TimeZone string

// locations caches time.LoadLocation, which reads and parses a file at each call.
var locations sync.Map

// Location returns the zone, or nil if z is empty or not valid.
func (z TimeZone) Location() *time.Location {
	// LoadLocation takes "" for UTC, and "Local" for the zone of the relay's host.
	if z == "" || z == "Local" {
		return nil
	}
	cached, found := locations.Load(z)
	if !found {
		cached, _ = time.LoadLocation(string(z))
		locations.Store(z, cached)
	}
	location, _ := cached.(*time.Location)
	return location
}

func (c *Config) validateTimeZones(m *mistakes) {
	validate := func(key string, zone TimeZone) {
		m.unless(zone == "" || zone.Location() != nil, "%s is %q; use an IANA time zone name, such as UTC or America/Los_Angeles", key, zone)
	}
	validate("mapping.time_zone", c.Mapping.TimeZone)
	for _, table := range c.Tables {
		if table.Mapping != nil {
			validate(fmt.Sprintf("mapping.time_zone of table %q", table.Name), table.Mapping.TimeZone)
		}
	}
}
