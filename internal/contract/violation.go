package contract

import (
	"errors"
	"fmt"
	"strings"

	"github.com/walpost/walpost/internal/record"
)

// violation is an error that names members of a payload, each as show writes it.
type violation func(show func(name string) string) string

func (v violation) Error() string { return v(verbatim) }

func verbatim(name string) string { return name }

func (c *contract) broken(err error) error {
	if v, ok := errors.AsType[violation](err); ok {
		err = record.Private{Masked: v(c.mask), Full: v.Error()}
	}
	return fmt.Errorf("its payload breaks version %d of %s: %w", c.version, c.name, err)
}

// mask hides a name unless the schema spells it. A map's keys may be addresses or account numbers.
func (c *contract) mask(name string) string {
	if strings.Contains(c.text, `"`+name+`"`) {
		return name
	}
	return "*"
}

var pointerEscapes = strings.NewReplacer("~", "~0", "/", "~1")

// pointer writes a JSON Pointer of bounded length.
func pointer(steps []string, show func(string) string) string {
	if len(steps) == 0 {
		return "the top level"
	}
	var text strings.Builder
	for _, step := range steps {
		fmt.Fprintf(&text, "/%.60s", pointerEscapes.Replace(show(step)))
	}
	return fmt.Sprintf("%.300s", text.String())
}
