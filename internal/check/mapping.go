package check

import (
	"context"
	"regexp"
	"slices"

	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/source"
)

// utcName matches the names of UTC in the zone database, and Postgres's name for offset 0.
var utcName = regexp.MustCompile(`(?i)^((Etc/)?(UTC|UCT|Universal|Zulu|Greenwich|GMT([+-]?0)?)|UTC0|<\+00>-00)$`)

// MappingAdvice returns the warnings about columns that the mapping cannot read correctly.
func MappingAdvice(ctx context.Context, v *source.Survey) []Result {
	var r Report
	r.adviseOnMapping(ctx, v)
	return r.Checks
}

func (r *Report) adviseOnMapping(ctx context.Context, v *source.Survey) {
	for _, o := range v.Outboxes {
		// A Debezium config has no mapping, and Debezium takes a time without a zone for UTC.
		if o.Table == nil || v.Debezium != nil {
			continue
		}
		// For a table that is not relayed yet, the same fault fails the check of the table.
		if err := v.CheckGeneratedColumns(o); err != nil && o.Recorded != nil {
			r.warn("generated_column", err)
		}
		if err := checkTimeZone(ctx, v, o); err != nil {
			r.warn("time_zone", err)
		}
	}
}

// checkTimeZone fails if the outbox has a time without a zone, the mapping names no zone,
// and sessions of the database start in another zone than UTC.
func checkTimeZone(ctx context.Context, v *source.Survey, o source.Outbox) error {
	hints := v.Hints(o)
	column := hints.FindZonelessColumn()
	if column == nil || hints.TimeZone != nil {
		return nil
	}
	zones, err := v.DB.DefaultTimeZones(ctx)
	index := slices.IndexFunc(zones, func(zone string) bool { return !utcName.MatchString(zone) })
	if index < 0 {
		return err
	}
	suggestion, section := zones[index], "walpost.yaml"
	if config.TimeZone(suggestion).Location() == nil {
		suggestion = "AREA/CITY"
	}
	if o.Config.Mapping != nil {
		section = "the entry of " + o.Config.Name + " under tables"
	}
	return fault.New(fault.Setup, "column %q of %s can hold times without a zone, and the database's default TimeZone is %s; walpost reads such values as UTC",
		column.Name, o.Table, zones[index]).
		Fix("name the zone in which the application writes them, which may be UTC, in %s:\nmapping:\n  time_zone: %s", section, suggestion)
}
