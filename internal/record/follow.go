package record

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/config"
)

// newFinder returns a finder that follows pin, or that uses names alone if pin is nil.
func newFinder(rel *decoder.Relation, pin *PinnedMapping) *finder {
	f := &finder{rel: rel, pin: pin}
	if pin != nil {
		f.attnums, f.aligned = pin.identifyColumns(rel)
	}
	return f
}

// findColumns returns the indexes of the part's columns, in the order in which they are tried.
func (f *finder) findColumns(p part) (found []int) {
	pinned := f.pin.findPart(p)
	if pinned == nil || p.isFixed() && slices.ContainsFunc(pinned.Columns, f.predatesColumn) {
		return f.findByName(p)
	}
	var lost []PinnedColumn
	for _, column := range pinned.Columns {
		switch index := f.followColumn(p, column); {
		case index != absent && !slices.Contains(found, index):
			found = append(found, index)
		case index == absent && (p.isFixed() || p.configured == nil && f.isAmbiguous(column)):
			lost = append(lost, column)
		}
	}
	switch {
	case len(lost) > 0 && !p.unused:
		f.reportLostColumns(p, lost, found)
	case len(found) == 0 && p.configured == nil && !p.fixed:
		return f.findByName(p)
	}
	return found
}

// findByName returns the columns that the part's candidates name, in their order.
func (f *finder) findByName(p part) (found []int) {
	for _, name := range p.candidates() {
		// Renaming the key column to "type" must not also make it the type.
		if i := f.column(name); i != absent && (p.configured != nil || p.fixed || !f.isRenamedPin(i)) {
			found = append(found, i)
		}
	}
	return found
}

// isRenamedPin reports whether the column at index was pinned under another name.
func (f *finder) isRenamedPin(index int) bool {
	if f.pin == nil {
		return false
	}
	for _, pinned := range f.pin.Parts {
		for _, column := range pinned.Columns {
			if slices.Contains(column.Attnums, f.attnums[index]) && config.Fold(column.Name) != config.Fold(f.rel.Columns[index].Name) {
				return true
			}
		}
	}
	return false
}

// findByAttnum returns the index of the latest of the column's attnums that f.rel has.
func (f *finder) findByAttnum(column PinnedColumn) int {
	for _, attnum := range slices.Backward(column.Attnums) {
		if index := slices.Index(f.attnums, attnum); index != absent {
			return index
		}
	}
	return absent
}

// followColumn returns the index of a pinned column in f.rel, or absent.
func (f *finder) followColumn(p part, column PinnedColumn) int {
	byAttnum, byName := f.findByAttnum(column), f.column(column.Name)
	if byName == absent {
		return byAttnum
	}
	attnum := f.attnums[byName]
	addedLater := attnum == unknownAttnum || attnum > column.MaxAttnum
	switch {
	case slices.Contains(column.Attnums, attnum):
		return byName
	case byAttnum != absent && !addedLater: // the names were swapped
		return byAttnum
	case byAttnum == absent && addedLater: // the column was dropped and added again
		return byName
	case p.isFixed(): // either column could be the one that the application writes
		return absent
	}
	return byName
}

// isLive reports whether the column is still in the table and was never generated. It is
// then in every layout since it was added.
func (f *finder) isLive(column PinnedColumn) bool {
	if len(column.Attnums) == 0 {
		return false
	}
	attribute := f.pin.Attributes[column.Attnums[len(column.Attnums)-1]-1]
	return !attribute.Dropped && !attribute.Generated
}

// isAmbiguous reports whether the column may be one of those that were not identified.
func (f *finder) isAmbiguous(column PinnedColumn) bool {
	return f.aligned && f.isLive(column) && slices.Contains(f.attnums, unknownAttnum)
}

// predatesColumn reports whether f.rel is older than the column, and so older than the
// pin, as a dead letter or a backlog from before the first pin can be.
func (f *finder) predatesColumn(column PinnedColumn) bool {
	return f.aligned && f.isLive(column) && !f.isAmbiguous(column) &&
		!slices.ContainsFunc(f.attnums, func(attnum int) bool { return attnum >= slices.Min(column.Attnums) })
}

// reportLostColumns records why the part cannot be mapped, and the YAML that maps it.
func (f *finder) reportLostColumns(p part, lost []PinnedColumn, found []int) {
	var names []string
	fits, comment := len(found) > 0, ""
	for _, column := range f.pin.findPart(p).Columns {
		names = append(names, strconv.Quote(column.Name))
	}
	for _, column := range lost {
		switch byAttnum, byName := f.findByAttnum(column), f.column(column.Name); {
		case byAttnum != absent:
			renamed := f.rel.Columns[byAttnum].Name
			f.fail("the pinned %s column %q was renamed to %q, and a new column has its name", p.key, column.Name, renamed)
			fits, comment = true, fmt.Sprintf("  # or %q, to keep the renamed column", renamed)
		case byName != absent:
			f.fail("the pinned %s column %q was dropped, and another column was renamed to its name", p.key, column.Name)
			fits = true
		case f.isAmbiguous(column):
			f.fail("the pinned %s column %q was renamed, and the catalog does not prove which column of this layout it is", p.key, column.Name)
			names = append(names, strconv.Quote(f.rel.Columns[slices.Index(f.attnums, unknownAttnum)].Name))
			fits, comment = true, "  # verify the last name"
		default:
			f.fail("the pinned %s column %q was dropped or is no longer published", p.key, column.Name)
		}
	}
	switch list := strings.Join(names, ", "); {
	case fits:
		f.missing = append(f.missing, fmt.Sprintf("    %s: [%s]%s", p.key, list, comment))
	case p.required:
		f.missing = append(f.missing, fmt.Sprintf("    %s: [%s, %s]", p.key, list, f.guess(p)))
	default:
		f.missing = append(f.missing, fmt.Sprintf("    %s: []  # no column; or [%s, COLUMN]", p.key, list))
	}
}
