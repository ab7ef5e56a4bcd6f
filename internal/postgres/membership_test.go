package postgres

import (
	"slices"
	"testing"
)

func TestMembershipFollowsPgoutput(t *testing.T) {
	listed, unlisted := Ancestor{OID: 1, Entry: 10}, Ancestor{OID: 1}
	listedRoot, unlistedRoot := Ancestor{OID: 2, Entry: 20, ChildAttachedXID: 7}, Ancestor{OID: 2}
	for name, c := range map[string]struct {
		catalog             Catalog
		ids                 []string
		published, filtered bool
	}{
		"not listed":                   {catalog: Catalog{Ancestry: []Ancestor{unlisted}}},
		"listed":                       {catalog: Catalog{Ancestry: []Ancestor{listed}}, ids: []string{"table 10"}, published: true},
		"partitioned without via root": {catalog: Catalog{Partitioned: true, Ancestry: []Ancestor{listed}}, ids: []string{"table 10"}},
		"partition through its root":   {catalog: Catalog{Ancestry: []Ancestor{unlisted, listedRoot}}, ids: []string{"table 20/7"}, published: true},
		"partition sent as its root":   {catalog: Catalog{ViaRoot: true, Ancestry: []Ancestor{listed, listedRoot}}},
		"partition under all tables":   {catalog: Catalog{AllTables: true, ViaRoot: true, Ancestry: []Ancestor{unlisted, unlistedRoot}}},
		"partition of an excluded root": {
			catalog: Catalog{AllTables: true, Exclusions: []Exclusion{{OID: 2}}, Ancestry: []Ancestor{unlisted, unlistedRoot}},
		},
		"row filter": {
			catalog: Catalog{Ancestry: []Ancestor{{Entry: 10, HasRowFilter: true}}}, ids: []string{"table 10"}, published: true, filtered: true,
		},
		"row filter in a published schema": {
			catalog: Catalog{Ancestry: []Ancestor{{Entry: 10, HasRowFilter: true, SchemaEntry: 30, SchemaSet: Command{XID: 5}}}},
			ids:     []string{"schema 30 5"}, published: true,
		},
	} {
		if m := c.catalog.Membership(); !slices.Equal(m.IDs, c.ids) || m.Published != c.published || m.Filtered != c.filtered {
			t.Errorf("%s: got %+v, expected IDs %q, Published %t, Filtered %t", name, m, c.ids, c.published, c.filtered)
		}
	}
}

func TestLatestCommandAcrossWraparound(t *testing.T) {
	catalog := Catalog{NextXID: 10}
	ordered := []Command{{}, {XID: 1<<32 - 5, CID: 9}, {XID: 4, CID: 1}, {XID: 4, CID: 2}}
	for i, earlier := range ordered {
		for _, later := range ordered[i:] {
			if catalog.latest(earlier, later) != later || catalog.latest(later, earlier) != later {
				t.Errorf("%v is not later than %v", later, earlier)
			}
		}
	}
}
