package record

import (
	"math"
	"slices"

	"github.com/walpost/walpost/decoder"
)

// unknownAttnum marks a column whose identity the catalog does not prove.
const unknownAttnum = 0

// identifyColumns returns the attnum of each column of rel, which may be any past layout
// of the table, and whether the attnums follow from the columns' positions. A partition,
// a replaced table and a dropped table have other attnums or none, so names are used.
func (p *PinnedMapping) identifyColumns(rel *decoder.Relation) (attnums []int, aligned bool) {
	if p.current != nil && rel.OID == p.TableOID && !slices.Equal(rel.Columns, p.current.Columns) {
		if attnums := alignColumns(rel.Columns, p.Attributes); attnums != nil {
			return attnums, true
		}
	}
	for _, column := range rel.Columns {
		index := slices.IndexFunc(p.Attributes, func(a PinnedAttribute) bool { return !a.Dropped && a.Name == column.Name })
		if index == absent {
			index = slices.IndexFunc(p.Attributes, func(a PinnedAttribute) bool { return a.hasHadName(column.Name) })
		}
		attnums = append(attnums, index+1)
	}
	return attnums, false
}

// HasSeenLayout reports whether the catalog has shown each column of rel under its name
// in rel. If not, rel may come from a transaction that is not visible in the catalog yet.
func (p *PinnedMapping) HasSeenLayout(rel *decoder.Relation) bool {
	attnums, aligned := p.identifyColumns(rel)
	for i, attnum := range attnums {
		if attnum == unknownAttnum || !p.Attributes[attnum-1].hasHadName(rel.Columns[i].Name) {
			return false
		}
	}
	return aligned || p.current == nil || rel.OID != p.TableOID || slices.Equal(rel.Columns, p.current.Columns)
}

// RenameColumns returns a copy of rel in which each column has the name that it has in
// table. A column that table lacks keeps its name. p may be nil.
func (p *PinnedMapping) RenameColumns(rel *decoder.Relation, table Catalog) *decoder.Relation {
	if p == nil || p.TableOID != table.Relation.OID {
		return rel
	}
	renamed := *rel
	renamed.Columns = slices.Clone(rel.Columns)
	attnums, _ := p.identifyColumns(rel)
	for i, attnum := range attnums {
		if attnum != unknownAttnum && attnum <= len(table.Attributes) && !table.Attributes[attnum-1].Dropped {
			renamed.Columns[i].Name = table.Attributes[attnum-1].Name
		}
	}
	return &renamed
}

// alignColumns derives the attnums that pgoutput's Relation message omits. It returns nil
// if columns cannot be a past layout of the table.
//
// The message lists the columns in attnum order, and attnums are never reused. So a past
// layout is a prefix of attributes from which only dropped and generated ones can be
// missing. Without those, position alone gives the attnum. With them, several alignments
// may be possible: those with the fewest unknown names count, and a column on which they
// disagree gets unknownAttnum.
func alignColumns(columns []decoder.Column, attributes []PinnedAttribute) []int {
	const impossible = math.MaxInt32 / 4
	matchCost := func(c, a int) int {
		if attributes[a].hasHadName(columns[c].Name) {
			return 0
		}
		return 1
	}
	isOptional := func(a int) bool { return attributes[a].Dropped || attributes[a].Generated }

	// costs[c][a] is the lowest cost of aligning columns[c:] with attributes[a:].
	costs := make([][]int, len(columns)+1)
	costs[len(columns)] = make([]int, len(attributes)+1)
	for c := range slices.Backward(columns) {
		costs[c] = make([]int, len(attributes)+1)
		costs[c][len(attributes)] = impossible
		for a := range slices.Backward(attributes) {
			if costs[c][a] = matchCost(c, a) + costs[c+1][a+1]; isOptional(a) {
				costs[c][a] = min(costs[c][a], costs[c][a+1])
			}
		}
	}
	if costs[0][0] >= impossible {
		return nil
	}

	// Follow every alignment of the lowest cost. reachable[a] is set if one of them
	// continues with columns[c] at attributes[a].
	attnums := make([]int, len(columns))
	reachable := make([]bool, len(attributes)+1)
	reachable[0] = true
	for c := range columns {
		next, matchCount := make([]bool, len(attributes)+1), 0
		for a := range attributes {
			if !reachable[a] {
				continue
			}
			if costs[c][a] == matchCost(c, a)+costs[c+1][a+1] {
				next[a+1], attnums[c] = true, a+1
				matchCount++
			}
			if isOptional(a) && costs[c][a] == costs[c][a+1] {
				reachable[a+1] = true
			}
		}
		if reachable = next; matchCount > 1 {
			attnums[c] = unknownAttnum
		}
	}
	return attnums
}
