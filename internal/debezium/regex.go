package debezium

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// Whole compiles a Java pattern that must match all of its input. It refuses what
// Go lacks (lookaround, backreferences) or would read differently.
func Whole(pattern string) (*regexp.Regexp, error) {
	if strings.Contains(pattern, "&&") {
		return nil, errors.New("intersections of character classes are not supported")
	}
	// Alone first, or a stray parenthesis could pair with the ones added below.
	if _, err := regexp.Compile(pattern); err != nil {
		return nil, err
	}
	return regexp.Compile(`^(?:` + pattern + `)$`)
}

// Filter picks names. A nil Include admits all, and a nil Exclude bars none.
type Filter struct{ Include, Exclude *regexp.Regexp }

// Admits reports whether name is included and not excluded.
func (f Filter) Admits(name []byte) bool {
	return (f.Include == nil || f.Include.Match(name)) && (f.Exclude == nil || !f.Exclude.Match(name))
}

// Rename is Connect's RegexRouter: if the pattern matches a whole name, its first
// occurrence is replaced.
type Rename struct {
	whole, first *regexp.Regexp
	template     []byte
}

// NewRename takes a pattern and a replacement in Java's syntax.
func NewRename(pattern, replacement string) (Rename, error) {
	whole, err := Whole(pattern)
	if err != nil {
		return Rename{}, err
	}
	r := Rename{whole: whole, first: regexp.MustCompile(pattern)}
	for rest := replacement; rest != ""; {
		c := rest[0]
		switch rest = rest[1:]; {
		case c == '$':
			var group int
			if group, rest = r.cutGroup(rest); group < 0 {
				return Rename{}, fmt.Errorf("the replacement %q has a $ that names no group of the pattern", replacement)
			}
			r.template = append(r.template, "${"+strconv.Itoa(group)+"}"...)
			continue
		case c == '\\' && rest == "":
			return Rename{}, fmt.Errorf("the replacement %q ends in a backslash", replacement)
		case c == '\\':
			c, rest = rest[0], rest[1:]
		}
		if r.template = append(r.template, c); c == '$' {
			r.template = append(r.template, c)
		}
	}
	return r, nil
}

// cutGroup reads what follows a $: a name in braces, or as many digits as still number a group.
func (r Rename) cutGroup(text string) (group int, rest string) {
	if braced, ok := strings.CutPrefix(text, "{"); ok {
		name, rest, closed := strings.Cut(braced, "}")
		if !closed {
			return -1, ""
		}
		return r.first.SubexpIndex(name), rest
	}
	for group = -1; text != "" && text[0]-'0' <= 9; text = text[1:] {
		longer := max(group, 0)*10 + int(text[0]-'0')
		if longer > r.first.NumSubexp() {
			break
		}
		group = longer
	}
	return group, text
}

func (r Rename) apply(name []byte) string {
	if !r.whole.Match(name) {
		return string(name)
	}
	match := r.first.FindSubmatchIndex(name)
	return string(name[:match[0]]) + string(r.first.Expand(nil, r.template, name, match)) + string(name[match[1]:])
}
