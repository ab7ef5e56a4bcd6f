package record

import (
	"fmt"
	"regexp"

	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/sink"
)

// placeholder is a {column} in a topic template.
var placeholder = regexp.MustCompile(`\{([^{}]*)\}`)

// placeholderPart is a placeholder of mapping.topic.
func placeholderPart(column string) part {
	return part{key: "mapping.topic", configured: config.List{column}}
}

// topicTemplate is literals[0], columns[0], literals[1] and so on.
type topicTemplate struct {
	literals []string
	columns  []int
	// known saves a string and a check for each row. It is emptied when full,
	// since rows choose what goes into it.
	known   map[string]string
	scratch []byte
}

const mostKnownTopics = 4096

func (f *finder) topicTemplate(template string, l layout) topicTemplate {
	t := topicTemplate{known: map[string]string{}}
	switch {
	case template != "":
		t.literals = placeholder.Split(template, -1)
		for _, match := range placeholder.FindAllStringSubmatch(template, -1) {
			i := f.findNamedColumn(placeholderPart(match[1]))
			if i == absent {
				f.fail("mapping.topic names column %q, which does not exist", match[1])
			}
			t.columns = append(t.columns, i)
		}
		if err := sink.CheckTopic(placeholder.ReplaceAllString(template, "x")); err != nil {
			f.fail("mapping.topic %q can never be legal: %w", template, err)
		}
	case l.topic != absent:
		t.literals, t.columns = []string{"", ""}, []int{l.topic}
	case l.aggregateType != absent:
		t.literals, t.columns = []string{"outbox.event.", ""}, []int{l.aggregateType}
	default:
		t.literals = []string{"outbox.events"}
	}
	return t
}

func (m *rowMapping) topicOf(values [][]byte) (string, error) {
	t := &m.topics
	t.scratch = append(t.scratch[:0], t.literals[0]...)
	for i, column := range t.columns {
		if values[column] == nil {
			return "", fmt.Errorf("it has no topic: %q is NULL", m.rel.Columns[column].Name)
		}
		t.scratch = append(append(t.scratch, values[column]...), t.literals[i+1]...)
	}
	if name, ok := t.known[string(t.scratch)]; ok {
		return name, nil
	}
	name := string(t.scratch)
	if err := sink.CheckTopic(name); err != nil {
		return "", err
	}
	if len(t.known) == mostKnownTopics {
		clear(t.known)
	}
	t.known[name] = name
	return name, nil
}
