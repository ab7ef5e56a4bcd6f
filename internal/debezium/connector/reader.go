package connector

import (
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/debezium"
)

// settings holds the honoured keys, with their placeholders resolved.
type settings map[string]setting

// reader turns keys into typed values, and collects everything that is wrong with them.
type reader struct {
	settings settings
	// asked holds the keys that some reader has looked for.
	asked map[string]bool
	// router is the prefix of the EventRouter's options.
	router   string
	mistakes []error
	warnings []string
}

func (r *reader) fail(key, format string, args ...any) {
	r.mistakes = append(r.mistakes, fmt.Errorf("%s: %s", key, fmt.Sprintf(format, args...)))
}

func (r *reader) warn(key, format string, args ...any) {
	r.warnings = append(r.warnings, key+" "+fmt.Sprintf(format, args...))
}

// admit judges each key by the rules. A placeholder is resolved only where the value matters.
func (r *reader) admit(keys map[string]string, resolve func(string) (setting, error)) {
	r.settings, r.asked = settings{}, map[string]bool{}
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		rule, text := ruleFor(key), keys[key]
		switch {
		case rule == nil && strings.HasPrefix(key, "database."):
			r.warn(key, "is for the JDBC driver, and has no effect; give libpq's equivalent with --postgres")
			continue
		case rule == nil:
			r.warnUnknown(key, knownKeys())
			continue
		case rule.verdict == refused && strings.TrimSpace(text) != "":
			r.fail(key, "refused: %s", rule.why)
			continue
		case rule.verdict == refused, rule.verdict == harmless && rule.values == "":
			continue
		case key == jaasKey: // login resolves it option by option
			r.settings[key] = literal(text)
			continue
		}
		// Connect trims every value but a password.
		if !strings.HasSuffix(key, "password") {
			text = strings.TrimSpace(text)
		}
		s, err := resolve(text)
		choices := strings.Fields(rule.values)
		switch {
		case err != nil:
			r.fail(key, "a placeholder cannot be resolved: %v", err)
		case len(choices) > 0 && s.text != "" && !slices.Contains(choices, strings.ToLower(s.text)):
			r.fail(key, "%q is refused%s; it may be %s", s.text, strings.TrimSuffix(": "+rule.why, ": "), strings.Join(choices, ", "))
		case rule.verdict != harmless:
			r.settings[key] = s
		}
	}
}

func (r *reader) warnUnknown(key string, candidates []string) {
	hint := ""
	if near := config.Nearest(key, candidates); near != "" {
		hint = "; did you mean " + near + "?"
	}
	r.warn(key, "is unknown to Debezium too, and has no effect%s", hint)
}

// warnUnread drops the options below a class or group that its reader did not ask for.
func (r *reader) warnUnread() {
	asked := slices.Sorted(maps.Keys(r.asked))
	for _, key := range slices.Sorted(maps.Keys(r.settings)) {
		if !r.asked[key] && !slices.Contains(strings.Fields(ruleFor(key).keys), key) {
			r.warnUnknown(key, asked)
			delete(r.settings, key)
		}
	}
}

// text returns the key's value, or fallback if that is missing or empty.
func (r *reader) text(key, fallback string) string {
	r.asked[key] = true
	if text := r.settings[key].text; text != "" {
		return text
	}
	return fallback
}

// accept marks options that are known and change nothing.
func (r *reader) accept(prefix string, keys ...string) {
	for _, key := range keys {
		r.asked[prefix+key] = true
	}
}

// choice returns one of choices, by default the first.
func (r *reader) choice(key string, choices ...string) string {
	word := strings.ToLower(r.text(key, choices[0]))
	if !slices.Contains(choices, word) {
		r.fail(key, "%q is refused; it may be %s", word, strings.Join(choices, ", "))
		return choices[0]
	}
	return word
}

// word is choice for a key whose values are in the rules.
func (r *reader) word(key string) string {
	return r.choice(key, strings.Fields(ruleFor(key).values)...)
}

func (r *reader) flag(key string, fallback bool) bool {
	return r.choice(key, strconv.FormatBool(fallback), strconv.FormatBool(!fallback)) == "true"
}

func (r *reader) number(key string, fallback, least int32) int32 {
	text := r.text(key, "")
	if text == "" {
		return fallback
	}
	n, err := strconv.ParseInt(text, 10, 32)
	if err != nil || n < int64(least) {
		r.fail(key, "must be a whole number from %d to %d", least, math.MaxInt32)
		return fallback
	}
	return int32(n)
}

func (r *reader) list(key string) []string { return config.SplitList(r.text(key, "")) }

// patterns joins a list of regular expressions into one. As in Debezium, a comma
// separates them unless it is escaped or inside brackets.
func (r *reader) patterns(key string) string {
	var list []string
	text, start, depth := r.text(key, "")+",", 0, 0
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case i == len(text)-1 || c == ',' && depth <= 0:
			if pattern := strings.TrimSpace(text[start:i]); pattern != "" {
				if _, err := debezium.Whole(pattern); err != nil {
					r.fail(key, "%v", err)
					return ""
				}
				list = append(list, "(?:"+pattern+")")
			}
			start = i + 1
		case c == '\\' && i+2 < len(text):
			i++
		case c == '(' || c == '[' || c == '{':
			depth++
		case c == ')' || c == ']' || c == '}':
			depth--
		}
	}
	return strings.Join(list, "|")
}

// filter reads the include or exclude list of a subject, such as "table".
func (r *reader) filter(subject string) debezium.Filter {
	compile := func(key string) *regexp.Regexp {
		patterns := r.patterns(key)
		if patterns == "" {
			return nil
		}
		whole, err := debezium.Whole("(?i)" + patterns)
		if err != nil {
			r.fail(key, "%v", err)
		}
		return whole
	}
	f := debezium.Filter{Include: compile(subject + ".include.list"), Exclude: compile(subject + ".exclude.list")}
	if f.Include != nil && f.Exclude != nil {
		r.fail(subject+".exclude.list", "cannot be given with %s.include.list", subject)
	}
	return f
}
