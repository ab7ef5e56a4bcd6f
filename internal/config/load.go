package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v4"

	"github.com/walpost/walpost/internal/fault"
)

// maxFileSize is far above any real config or secret; it refuses a wrong path quickly.
const maxFileSize = 1 << 20

// ReadFile reads a config or secret file of at most 1 MiB.
func ReadFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	data, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if len(data) > maxFileSize {
		return nil, fmt.Errorf("%s is larger than 1 MiB", path)
	}
	return data, err
}

// Load lays the YAML file at path over c.
func (c *Config) Load(path string) error {
	data, err := ReadFile(path)
	if err != nil {
		return fault.New(fault.Usage, "read config: %w", err).Fix("give --config the path of a walpost.yaml")
	}
	if len(data) == 0 {
		return fault.New(fault.Usage, "config %s is empty", path).Fix("check what wrote it; for the defaults, leave --config out")
	}
	if err := c.parse(data); err != nil {
		return fault.New(fault.Usage, "config %s:\n%w", path, err)
	}
	return nil
}

func (c *Config) parse(data []byte) error {
	var r reader
	documents := yaml.NewDecoder(bytes.NewReader(data))
	for read := false; ; {
		var doc yaml.Node
		if err := documents.Decode(&doc); errors.Is(err, io.EOF) {
			return errors.Join(r.mistakes...)
		} else if err != nil {
			return fmt.Errorf("%w; look there for a tab, a no-break space or a pasted ``` line, or quote the value", WithoutValues(err))
		}
		root := doc.Content[0]
		if root.Tag == nullTag {
			continue
		}
		if read {
			return fmt.Errorf("line %d: a second YAML document; keep all settings in one", root.Line)
		}
		read = true
		r.read(root, reflect.ValueOf(c).Elem(), "")
	}
}

// WithoutValues rewords the YAML errors that quote a value, which could be a secret.
func WithoutValues(err error) error {
	switch cause, ok := errors.AsType[*yaml.LoadError](err); {
	case ok && cause.Stage == yaml.ConstructorStage:
		return fmt.Errorf("line %d: a key is repeated, or its value has the wrong shape", cause.Mark.Line)
	case ok && cause.Stage == yaml.ResolverStage:
		return errors.New("a value does not fit the !! tag before it")
	case ok && strings.Contains(cause.Message, "YAML tag"):
		return fmt.Errorf("line %d: a value starts with ! and is no tag", cause.Mark.Line)
	case ok && strings.HasPrefix(cause.Message, "unknown anchor"):
		return fmt.Errorf("line %d: a value starts with * and names no anchor", cause.Mark.Line)
	}
	return err
}

const nullTag = "!!null"

var nullWords = []string{"", "~", "null", "Null", "NULL"}

// reader fills a struct from YAML itself, so that it can name every mistake by
// its key and never quotes a value that could be a secret.
type reader struct {
	mistakes []error
}

func (r *reader) fail(node *yaml.Node, format string, args ...any) {
	r.mistakes = append(r.mistakes, fmt.Errorf("line %d: %s", node.Line, fmt.Sprintf(format, args...)))
}

func (r *reader) read(node *yaml.Node, into reflect.Value, path string) {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	// YAML reads a password such as !abc or &abc as a tag or an anchor on an empty value.
	if ownTag := len(node.Tag) > 1 && node.Tag[1] != '!'; ownTag || node.Tag == nullTag && node.Anchor != "" {
		r.fail(node, "%s starts with ! or &; quote it", describePath(path))
		return
	}
	if node.Tag == nullTag {
		return
	}
	switch typ := into.Type(); {
	case typ.Kind() == reflect.Pointer:
		into.Set(reflect.New(typ.Elem()))
		r.read(node, into.Elem(), path)
	case typ == reflect.TypeFor[Table]() && node.Kind == yaml.ScalarNode:
		r.read(node, into.FieldByName("Name"), path)
	case typ.Kind() == reflect.Struct:
		r.readStruct(node, into, path)
	case typ.Kind() == reflect.Slice && typ.Elem().Kind() == reflect.Struct:
		items := node.Content
		if node.Kind != yaml.SequenceNode {
			items = []*yaml.Node{node}
		}
		into.Set(reflect.MakeSlice(typ, len(items), len(items)))
		for i, item := range items {
			r.read(item, into.Index(i), path)
		}
	default:
		r.readLeaf(node, into, path)
	}
}

func (r *reader) readStruct(node *yaml.Node, into reflect.Value, path string) {
	if node.Kind != yaml.MappingNode {
		r.fail(node, "%s must hold keys, such as %q", describePath(path), keyOf(into.Type().Field(0))+": ...")
		return
	}
	seen := map[int]bool{}
	for i := 0; i < len(node.Content); i += 2 {
		key := node.Content[i]
		field := fieldFor(into.Type(), key.Value)
		switch {
		case field < 0:
			r.fail(key, "unknown key %q%s", path+key.Value, suggest(into.Type(), path, key.Value))
		case seen[field]:
			r.fail(key, "%q is given twice", path+key.Value)
		default:
			seen[field] = true
			r.read(node.Content[i+1], into.Field(field), path+keyOf(into.Type().Field(field))+".")
		}
	}
}

func (r *reader) readLeaf(node *yaml.Node, into reflect.Value, path string) {
	node = r.expand(node)
	if into.CanInt() || into.Kind() == reflect.Bool {
		node.Tag, node.Style = "", 0 // templates quote every value
	}
	if node.Value == "<<" {
		node.Tag = "!!str" // as a merge key, it would decode to nothing
	}
	if node.Decode(into.Addr().Interface()) == nil {
		return
	}
	want := "a single value; quote it if it starts with { or ["
	switch {
	case into.Type() == reflect.TypeFor[time.Duration]():
		want = "a duration with a unit, such as 30s or 24h"
	case into.Type() == reflect.TypeFor[Size]():
		want = "a size below 2GiB, such as 8MB or 512KiB"
	case into.CanInt():
		want = "a whole number"
	case into.Kind() == reflect.Bool:
		want = "true or false"
	case into.Kind() == reflect.Slice:
		want = "a value or a list of values"
	case into.Kind() == reflect.Map:
		want = "a map of distinct names to values"
	}
	r.fail(node, "%s must be %s", describePath(path), want)
}

var variable = regexp.MustCompile(`\$?\$\{[A-Za-z_][A-Za-z0-9_]*\}`)

// expand returns a copy of a leaf with each ${VAR} replaced; $${VAR} stays as ${VAR}.
// It works on parsed values, so a variable's text can never become YAML syntax.
func (r *reader) expand(node *yaml.Node) *yaml.Node {
	out := *node
	out.Value = variable.ReplaceAllStringFunc(node.Value, func(ref string) string {
		if strings.HasPrefix(ref, "$$") {
			return ref[1:]
		}
		value, ok := os.LookupEnv(ref[2 : len(ref)-1])
		if !ok {
			r.fail(node, "variable %s is not set; export it, or write $%s for the text itself", ref, ref)
		}
		return value
	})
	if out.Value != node.Value {
		// The new text may be a number or a boolean, but the word "null" is still text.
		if out.Tag, out.Style = "", 0; slices.Contains(nullWords, out.Value) {
			out.Tag = "!!str"
		}
	}
	out.Content = nil
	for _, child := range node.Content {
		out.Content = append(out.Content, r.expand(child))
	}
	return &out
}

func describePath(path string) string {
	if path == "" {
		return "the file"
	}
	return strings.TrimSuffix(path, ".")
}

func keyOf(field reflect.StructField) string {
	key, _, _ := strings.Cut(field.Tag.Get("yaml"), ",")
	return key
}

// Fold drops case, underscores and hyphens, so that event_id, EventId and event-id are one name.
func Fold(name string) string {
	return strings.ToLower(separators.Replace(name))
}

var separators = strings.NewReplacer("_", "", "-", "")

func fieldFor(typ reflect.Type, key string) int {
	for i := range typ.NumField() {
		if Fold(keyOf(typ.Field(i))) == Fold(key) {
			return i
		}
	}
	return -1
}

// suggest names the key that was probably meant: a near one at this level, else
// the same one at another level, else every key of this level.
func suggest(typ reflect.Type, path, key string) string {
	var keys []string
	for field := range typ.Fields() {
		keys = append(keys, keyOf(field))
	}
	if near := Nearest(key, keys); near != "" {
		return fmt.Sprintf("; did you mean %q?", path+near)
	}
	if elsewhere := pathsTo(reflect.TypeFor[Config](), "", key); len(elsewhere) > 0 {
		return fmt.Sprintf("; did you mean %s? Nest keys by indenting them", strings.Join(elsewhere, " or "))
	}
	return "; the keys here are " + strings.Join(keys, ", ")
}

func pathsTo(typ reflect.Type, path, key string) (found []string) {
	for field := range typ.Fields() {
		full := path + keyOf(field)
		if Fold(keyOf(field)) == Fold(key) || Fold(full) == Fold(key) {
			found = append(found, fmt.Sprintf("%q", full))
		}
		if field.Type.Kind() == reflect.Struct {
			found = append(found, pathsTo(field.Type, full+".", key)...)
		}
	}
	return found
}

// Nearest returns the candidate that word is probably a typo of, or "".
func Nearest(word string, candidates []string) string {
	word = Fold(word)
	best, least := "", min(len(word)/3+2, 4)
	for _, candidate := range candidates {
		if d := levenshtein.ComputeDistance(word, Fold(candidate)); d < least {
			best, least = candidate, d
		}
	}
	return best
}
