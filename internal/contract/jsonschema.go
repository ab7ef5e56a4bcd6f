package contract

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
)

type jsonSchema struct{ *jsonschema.Schema }

// compileJSONSchema gives the compiler a loader of ours. That is its only way to follow
// a $ref or a $schema, so none reaches the network, and no registry's schema the disk.
func compileJSONSchema(source schemaSource) (jsonSchema, error) {
	document, err := parseSchema(source.Schema.Schema)
	if err != nil {
		return jsonSchema{}, err
	}
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	location := "registry:///subject"
	if source.path == "" {
		compiler.DefaultDraft(jsonschema.Draft7) // as Confluent's registry assumes
		compiler.UseLoader(referenceLoader(source.references))
	} else {
		file, err := filepath.Abs(source.path)
		if err != nil {
			return jsonSchema{}, err
		}
		location = (&url.URL{Scheme: "file", Path: file}).String()
		members, _ := document.(map[string]any)
		id, _ := members["$id"].(string)
		compiler.UseLoader(fileLoader{filepath.Dir(file), id})
	}
	if err := compiler.AddResource(location, document); err != nil {
		return jsonSchema{}, err
	}
	schema, err := compiler.Compile(location)
	return jsonSchema{schema}, err
}

// fileLoader finds what a file in dir refers to. A relative reference arrives
// resolved against that file's $id, so the $id's folder stands for dir.
type fileLoader struct{ dir, id string }

func (l fileLoader) Load(location string) (any, error) {
	target, err := url.Parse(location)
	if err != nil {
		return nil, err
	}
	const remedy = "walpost fetches no schema from the network; copy it to a file and refer to it by a relative path"
	file := target.Path
	if target.Scheme != "file" {
		id, err := url.Parse(l.id)
		if err != nil || id.Host == "" || id.Host != target.Host {
			return nil, errors.New(remedy)
		}
		relative, _ := filepath.Rel(path.Dir("/"+id.Path), path.Clean("/"+target.Path)) // both are absolute
		file = filepath.Join(l.dir, relative)
	}
	text, err := readSchemaFile(file)
	if err != nil && target.Scheme != "file" {
		return nil, fmt.Errorf("%w; %s", err, remedy)
	} else if err != nil {
		return nil, err
	}
	return parseSchema(text)
}

// referenceLoader finds what a schema under a subject refers to.
type referenceLoader []reference

func (l referenceLoader) Load(location string) (any, error) {
	// A relative name arrives resolved against the $id of the schema that uses it.
	var best reference
	for _, ref := range l {
		if (location == ref.name || strings.HasSuffix(location, path.Clean("/"+ref.name))) && len(ref.name) > len(best.name) {
			best = ref
		}
	}
	if best.name == "" {
		return nil, errors.New("a schema under a subject can refer only to its references in the registry; register it with them, and name its subject without a file")
	}
	return parseSchema(best.text)
}

// mostFailures is how many failures a dead letter's reason names.
const mostFailures = 3

func (s jsonSchema) check(payload []byte) error {
	value, err := parseJSON(payload)
	if err != nil {
		return err
	}
	err = s.Validate(value)
	invalid, ok := errors.AsType[*jsonschema.ValidationError](err)
	if !ok {
		return err
	}
	failures := map[string]*jsonschema.ValidationError{}
	for _, leaf := range leaves(invalid) {
		failures[describeFailure(leaf, verbatim)] = leaf
	}
	// The validator walks maps, whose order differs from run to run.
	order := slices.Sorted(maps.Keys(failures))
	return violation(func(show func(string) string) string {
		var texts []string
		for _, key := range order[:min(len(order), mostFailures)] {
			texts = append(texts, describeFailure(failures[key], show))
		}
		if len(order) > mostFailures {
			texts = append(texts, fmt.Sprintf("and %d more", len(order)-mostFailures))
		}
		return strings.Join(texts, "; ")
	})
}

// leaves returns the failures that explain e.
func leaves(e *jsonschema.ValidationError) (found []*jsonschema.ValidationError) {
	for _, cause := range e.Causes {
		found = append(found, leaves(cause)...)
	}
	switch e.ErrorKind.(type) {
	case *kind.Contains, *kind.MinContains, *kind.PropertyNames:
		found = nil
	case *kind.AnyOf, *kind.OneOf:
		// Only an alternative that got further into the value says more than the keyword.
		found = slices.DeleteFunc(found, func(leaf *jsonschema.ValidationError) bool {
			return len(leaf.InstanceLocation) == len(e.InstanceLocation)
		})
	}
	if len(found) == 0 {
		return []*jsonschema.ValidationError{e}
	}
	return found
}

func describeFailure(e *jsonschema.ValidationError, show func(string) string) string {
	at, keyword := slices.Clip(e.InstanceLocation), strings.Join(e.ErrorKind.KeywordPath(), "/")
	switch k := e.ErrorKind.(type) {
	case *kind.Required:
		at = append(at, k.Missing[0])
	case *kind.AdditionalProperties:
		at = append(at, slices.Min(k.Properties))
	case *kind.Type:
		keyword += fmt.Sprintf(" (%s, not %s)", k.Got, strings.Join(k.Want, " or "))
	case *kind.Not:
		keyword = "not"
	case *kind.FalseSchema:
		keyword = "false (nothing is allowed there)"
	case *kind.RefCycle:
		keyword = "$ref (it refers to itself)"
	}
	return pointer(at, show) + " fails " + keyword
}
