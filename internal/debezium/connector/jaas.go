package connector

import (
	"regexp"
	"strings"
)

const (
	jaasKey = producer + "sasl.jaas.config"
	// jaasOptions is the prefix under which login keeps the options of jaasKey.
	jaasOptions = jaasKey + " "
)

const jaasOptionSyntax = `\s*([\w.-]+)\s*=\s*("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^\s;"']+)`

var (
	jaasOption = regexp.MustCompile(jaasOptionSyntax)
	jaasEntry  = regexp.MustCompile(`^\s*[\w.$]+\s+(?i:required|requisite|sufficient|optional)((?:` + jaasOptionSyntax + `)*)\s*;?\s*$`)
	jaasEscape = regexp.MustCompile(`\\(.)`)
)

// parseJAAS returns the options of a single login module, or nil.
func parseJAAS(text string) map[string]string {
	entry := jaasEntry.FindStringSubmatch(text)
	if entry == nil {
		return nil
	}
	options := map[string]string{}
	for _, match := range jaasOption.FindAllStringSubmatch(entry[1], -1) {
		value := match[2]
		if strings.ContainsAny(value[:1], `"'`) {
			value = jaasEscape.ReplaceAllString(value[1:len(value)-1], "$1")
		}
		options[match[1]] = value
	}
	return options
}

// login splits sasl.jaas.config into a setting for each option. It parses before it
// resolves where it can, so that a password keeps its own reference and may hold quotes.
func (r *reader) login(resolve func(string) (setting, error)) {
	text := r.text(jaasKey, "")
	if text == "" {
		return
	}
	options := parseJAAS(text)
	if options == nil {
		whole, err := resolve(text)
		if err != nil {
			r.fail(jaasKey, "a placeholder cannot be resolved: %v", err)
			return
		}
		options, resolve = parseJAAS(whole.text), func(text string) (setting, error) { return literal(text), nil }
	}
	if options == nil {
		r.fail(jaasKey, `must read like: LoginModule required username="..." password="...";`)
	}
	for name, value := range options {
		s, err := resolve(value)
		if err != nil {
			r.fail(jaasKey, "the placeholder in %s cannot be resolved: %v", name, err)
		}
		r.settings[jaasOptions+name], r.asked[jaasOptions+name] = s, true
	}
}
