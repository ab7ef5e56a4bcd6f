package config

import (
	"fmt"
	"math"
	"strings"

	"github.com/dustin/go-humanize"
	"go.yaml.in/yaml/v4"
)

// Word is one of a fixed set of choices, read without regard to case.
type Word string

// UnmarshalText lowers the case.
func (w *Word) UnmarshalText(text []byte) error {
	*w = Word(strings.ToLower(strings.TrimSpace(string(text))))
	return nil
}

// Size is a number of bytes, written with a unit: 8MB, 512KiB.
type Size int

// UnmarshalYAML parses the unit.
func (s *Size) UnmarshalYAML(node *yaml.Node) error {
	n, err := humanize.ParseBytes(node.Value)
	if err != nil || n > math.MaxInt32 {
		return fmt.Errorf("%q is not a size below 2GiB, such as 8MB or 512KiB", node.Value)
	}
	*s = Size(n)
	return nil
}

// List is a YAML sequence, or one scalar with commas.
type List []string

// UnmarshalYAML accepts both forms.
func (l *List) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind == yaml.ScalarNode {
		*l = SplitList(node.Value)
		return nil
	}
	return node.Decode((*[]string)(l))
}

// SplitList splits at commas and drops blanks. The result is never nil.
func SplitList(s string) List {
	list := List{}
	for item := range strings.SplitSeq(s, ",") {
		if item = strings.TrimSpace(item); item != "" {
			list = append(list, item)
		}
	}
	return list
}

// TopicRules is a sequence of rules, or a single rule.
type TopicRules []TopicRule
