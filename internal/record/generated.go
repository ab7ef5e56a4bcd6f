package record

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/fault"
)

// PublishGeneratedRemedy says how a generated column becomes available to a mapping.
const PublishGeneratedRemedy = "make it an ordinary column (ALTER TABLE ... ALTER COLUMN ... DROP EXPRESSION) or, for a stored column " +
	"on Postgres 18 or later, give the publication the option publish_generated_columns = stored"

// IsUnpublished reports whether name is a generated column that pgoutput does not send.
func (c Catalog) IsUnpublished(name string) bool {
	return slices.Contains(c.Attributes, Attribute{Name: name, Generated: true}) &&
		!slices.ContainsFunc(c.Relation.Columns, func(column decoder.Column) bool { return column.Name == name })
}

// listAllColumns returns a relation that includes the unpublished columns, and the attnum of each column.
func (c Catalog) listAllColumns() (complete *decoder.Relation, attnums []int) {
	complete = &decoder.Relation{}
	for i, attribute := range c.Attributes {
		if !attribute.Dropped {
			complete.Columns, attnums = append(complete.Columns, decoder.Column{Name: attribute.Name}), append(attnums, i+1)
		}
	}
	return complete, attnums
}

// CheckGenerated returns a Usage fault if conf would use a generated column that pgoutput does not send.
func (c Catalog) CheckGenerated(conf config.Mapping) error {
	complete, _ := c.listAllColumns()
	f := finder{rel: complete}
	var mistakes []error
	var lines []string
	for _, p := range listRecordParts(conf) {
		if f.isUnused(p, conf) {
			continue
		}
		var published []string
		mistakeCount := len(mistakes)
		for i, index := range f.findByName(p) {
			if name := complete.Columns[index].Name; !c.IsUnpublished(name) {
				published = append(published, strconv.Quote(name))
			} else if i == 0 || p.multiple {
				mistakes = append(mistakes, fmt.Errorf("%s column %q is generated, so Postgres does not replicate it", p.key, name))
			}
		}
		if len(published) == 0 && p.required {
			published = []string{"COLUMN"}
		}
		if len(mistakes) > mistakeCount && !strings.HasPrefix(p.key, "mapping.") {
			lines = append(lines, fmt.Sprintf("    %s: [%s]", p.key, strings.Join(published, ", ")))
		}
	}
	if len(mistakes) == 0 {
		return nil
	}
	remedy := PublishGeneratedRemedy
	if len(lines) > 0 {
		remedy += ". To map other columns or none, " + formatColumnsRemedy(lines)
	}
	return fault.New(fault.Usage, "table %s does not fit the mapping: %w", c.Relation, errors.Join(mistakes...)).Fix("%s", remedy)
}

// CheckPinnedGenerated is CheckGenerated for a table that is relayed already. It also fails while pin, which must be
// updated for c and conf, excludes a column that is or was generated and that the automatic mapping would choose.
func (c Catalog) CheckPinnedGenerated(conf config.Mapping, pin *PinnedMapping) error {
	complete, attnums := c.listAllColumns()
	byName, byPin := finder{rel: complete}, newFinder(c.Relation, pin)
	var mistakes []error
	var lines []string
	for _, p := range listRecordParts(conf) {
		pinned := pin.findPart(p)
		if pinned == nil || p.configured != nil || byPin.isUnused(p, conf) {
			continue
		}
		var names []string
		mistakeCount, current := len(mistakes), byPin.findColumns(p)
		for i, index := range byName.findByName(p) {
			name, attnum := complete.Columns[index].Name, attnums[index]
			if slices.ContainsFunc(pinned.Columns, func(column PinnedColumn) bool { return slices.Contains(column.Attnums, attnum) }) {
				names = append(names, strconv.Quote(name))
			} else if pin.Attributes[attnum-1].Generated && (i == 0 || p.multiple) {
				names = append(names, strconv.Quote(name))
				mistakes = append(mistakes, fmt.Errorf("the pinned mapping excludes %s column %q, which is or was generated", p.key, name))
			}
		}
		if len(mistakes) == mistakeCount {
			continue
		}
		var currentNames []string
		for _, index := range current {
			name := strconv.Quote(c.Relation.Columns[index].Name)
			if currentNames = append(currentNames, name); !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
		lines = append(lines, fmt.Sprintf("    %s: [%s]  # or [%s], to keep the records as they are",
			p.key, strings.Join(names, ", "), strings.Join(currentNames, ", ")))
	}
	err := c.CheckGenerated(conf)
	if len(mistakes) == 0 {
		return err
	}
	// A layout from before the column was published does not fit a config that names only that column.
	remedy := "once the events from before the column was published are delivered, " + formatColumnsRemedy(lines)
	if err != nil {
		return fault.New(fault.Usage, "%w", err).Fix("%s. Then, %s", PublishGeneratedRemedy, remedy)
	}
	return fault.New(fault.Usage, "table %s: %w", c.Relation, errors.Join(mistakes...)).Fix("%s", remedy)
}
