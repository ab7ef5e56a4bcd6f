package record

import (
	"maps"
	"slices"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/config"
)

// PinnedMapping says which column gives each part of a record. It identifies a column by
// its attnum, which a rename does not change. It is never modified: Update returns a new one.
type PinnedMapping struct {
	TableOID uint32 `json:"table_oid"`
	// Attributes is indexed by attnum - 1.
	Attributes []PinnedAttribute `json:"attributes"`
	Parts      []PinnedPart      `json:"parts"`

	// current is the table's layout as Update saw it. It is nil in a pin that was only
	// read from storage, whose Attributes may be out of date.
	current *decoder.Relation
}

// Attribute is a row of pg_attribute.
type Attribute struct {
	Name      string `json:"name,omitempty"`
	Dropped   bool   `json:"dropped,omitzero"`
	Generated bool   `json:"generated,omitzero"`
}

// PinnedAttribute accumulates what the catalog has shown of one attnum. Name stays after
// DROP COLUMN, and Generated stays set after DROP EXPRESSION.
type PinnedAttribute struct {
	Attribute
	FormerNames []string `json:"former_names,omitempty"`
}

func (a PinnedAttribute) hasHadName(name string) bool {
	return a.Name == name || slices.Contains(a.FormerNames, name)
}

// PinnedPart holds the columns of one part. It applies only while the config lists the
// same names for the part as Configured, which is empty for the automatic mapping.
type PinnedPart struct {
	Part       string         `json:"part"`
	Configured []string       `json:"configured,omitempty"`
	Columns    []PinnedColumn `json:"columns,omitempty"`
}

// PinnedColumn is the column that Name referred to when it was pinned.
type PinnedColumn struct {
	Name string `json:"name"`
	// Attnums lists that column and then each column that has replaced it.
	Attnums []int `json:"attnums,omitempty"`
	// MaxAttnum was the table's highest attnum then, so a higher one was added later.
	MaxAttnum int `json:"max_attnum,omitzero"`
}

// Catalog is a table as the catalog has it now.
type Catalog struct {
	// Relation holds the columns that pgoutput would send.
	Relation *decoder.Relation
	// Attributes is indexed by attnum - 1.
	Attributes []Attribute
}

// findPart returns the entry that applies to the part, or nil. p may be nil.
func (p *PinnedMapping) findPart(target part) *PinnedPart {
	if p == nil || target.isDisabled() {
		return nil
	}
	for i, pinned := range p.Parts {
		if pinned.Part == target.key && slices.Equal(pinned.Configured, target.configured) {
			return &p.Parts[i]
		}
	}
	return nil
}

// Update returns the pin for the table's present state and conf. A part keeps its
// columns unless conf names others for it. p is nil if nothing is pinned yet.
func (p *PinnedMapping) Update(table Catalog, conf config.Mapping) *PinnedMapping {
	if p == nil {
		p = &PinnedMapping{}
	}
	if !p.describesTable(table) {
		p = p.transferByName(table)
	}
	observed := &PinnedMapping{TableOID: p.TableOID, Attributes: p.mergeAttributes(table.Attributes), current: table.Relation}
	parts := listParts(conf)
	// An automatic entry is kept while the config overrides it, so that a command run
	// with another config cannot make the relay discover the columns again.
	for _, pinned := range p.Parts {
		inUse := func(target part) bool {
			return target.key == pinned.Part && slices.Equal(pinned.Configured, target.configured)
		}
		if len(pinned.Configured) == 0 || slices.ContainsFunc(parts, inUse) {
			observed.Parts = append(observed.Parts, pinned)
		}
	}
	updated := *observed
	updated.Parts = slices.Clone(observed.Parts)
	f := newFinder(table.Relation, observed)
	for _, target := range parts {
		entry, isPinned := f.pinPart(target)
		if existing := updated.findPart(target); existing != nil {
			*existing = entry
		} else if isPinned {
			updated.Parts = append(updated.Parts, entry)
		}
	}
	return &updated
}

// describesTable reports whether the pin's attnums are those of table. A dump and
// restore renumbers the columns, and may give the table the same OID by chance.
func (p *PinnedMapping) describesTable(table Catalog) bool {
	if p.TableOID != table.Relation.OID || len(p.Attributes) > len(table.Attributes) {
		return false
	}
	for i, known := range p.Attributes {
		if known.Dropped && !table.Attributes[i].Dropped {
			return false
		}
	}
	return true
}

// transferByName moves the pin to a table that has replaced the pinned one. A column
// whose name the new table lacks is left without an attnum.
func (p *PinnedMapping) transferByName(table Catalog) *PinnedMapping {
	moved := &PinnedMapping{TableOID: table.Relation.OID, Attributes: make([]PinnedAttribute, len(table.Attributes))}
	newAttnums := map[int]int{}
	for i, known := range p.Attributes {
		index := slices.IndexFunc(table.Attributes, func(a Attribute) bool { return !a.Dropped && a.Name == known.Name })
		if index != absent && !known.Dropped {
			moved.Attributes[index], newAttnums[i+1] = known, index+1
		}
	}
	for _, pinned := range p.Parts {
		columns := make([]PinnedColumn, len(pinned.Columns))
		for i, column := range pinned.Columns {
			columns[i].Name = column.Name
			for _, attnum := range column.Attnums {
				if newAttnum, found := newAttnums[attnum]; found {
					columns[i].Attnums, columns[i].MaxAttnum = append(columns[i].Attnums, newAttnum), len(table.Attributes)
				}
			}
		}
		pinned.Columns = columns
		moved.Parts = append(moved.Parts, pinned)
	}
	return moved
}

func (p *PinnedMapping) mergeAttributes(current []Attribute) []PinnedAttribute {
	merged := make([]PinnedAttribute, len(current))
	copy(merged, p.Attributes)
	for i, attribute := range current {
		known := &merged[i]
		known.Dropped, known.Generated = attribute.Dropped, known.Generated || attribute.Generated
		if attribute.Dropped || attribute.Name == known.Name {
			continue
		}
		if known.Name != "" && !slices.Contains(known.FormerNames, known.Name) {
			known.FormerNames = append(slices.Clone(known.FormerNames), known.Name)
		}
		known.Name = attribute.Name
	}
	return merged
}

// pinPart returns the part's entry for f.rel, which must be the table's current layout,
// and whether there is anything to pin.
func (f *finder) pinPart(p part) (entry PinnedPart, isPinned bool) {
	entry = PinnedPart{Part: p.key, Configured: p.configured}
	existing := f.pin.findPart(p)
	if existing != nil {
		entry.Columns = slices.Clone(existing.Columns)
	} else {
		for _, name := range p.configured {
			entry.Columns = append(entry.Columns, f.pinName(name))
		}
	}
	resolved := false
	for i := range entry.Columns {
		column := &entry.Columns[i]
		if index := f.followColumn(p, *column); index != absent {
			resolved = true
			attnum := f.attnums[index]
			if len(column.Attnums) == 0 {
				column.MaxAttnum = len(f.pin.Attributes)
			}
			column.Attnums = append(slices.DeleteFunc(slices.Clone(column.Attnums), func(n int) bool { return n == attnum }), attnum)
		}
	}
	if p.configured != nil || resolved || p.fixed && existing != nil {
		return entry, len(p.configured) > 0
	}
	for _, index := range f.findByName(p) {
		column := PinnedColumn{Name: f.rel.Columns[index].Name, Attnums: []int{f.attnums[index]}, MaxAttnum: len(f.pin.Attributes)}
		if entry.Columns = append(entry.Columns, column); !p.multiple {
			break
		}
	}
	return entry, len(entry.Columns) > 0 || p.fixed && !p.required
}

// pinName pins a configured name to the columns that have had it, the present one last.
func (f *finder) pinName(name string) PinnedColumn {
	column := PinnedColumn{Name: name}
	holder := f.column(name)
	for i, attribute := range f.pin.Attributes {
		hadName := slices.ContainsFunc(attribute.FormerNames, func(former string) bool { return config.Fold(former) == config.Fold(name) })
		if hadName || attribute.Dropped && config.Fold(attribute.Name) == config.Fold(name) {
			column.Attnums, column.MaxAttnum = append(column.Attnums, i+1), len(f.pin.Attributes)
		}
	}
	if holder != absent {
		column.Attnums, column.MaxAttnum = append(column.Attnums, f.attnums[holder]), len(f.pin.Attributes)
	}
	return column
}

// listRecordParts returns every part that a record takes from a row under conf.
func listRecordParts(conf config.Mapping) (parts []part) {
	for _, p := range new(layout).parts(conf.Columns) {
		parts = append(parts, p.part)
	}
	parts = append(parts, keyPart(conf.Columns), traceparentPart(conf.Columns), tracestatePart(conf.Columns))
	for _, match := range placeholder.FindAllStringSubmatch(conf.Topic, -1) {
		parts = append(parts, placeholderPart(match[1]))
	}
	for _, name := range slices.Sorted(maps.Keys(conf.Headers)) {
		parts = append(parts, headerPart(name, conf.Headers[name]))
	}
	return parts
}

// listParts adds the parts that only Hints uses.
func listParts(conf config.Mapping) []part {
	return append(listRecordParts(conf), serialPart(conf.Columns), aggregatePart, sequencePart)
}
