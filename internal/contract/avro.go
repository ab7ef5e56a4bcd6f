package contract

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/avro"
)

// A registry has accepted its schemas by the rules of Java's library.
var javaNames = avro.WithLaxNames(avro.JavaNaming)

func parseAvro(source schemaSource) (*avro.Schema, error) {
	if _, err := parseSchema(source.Schema.Schema); err != nil {
		return nil, err
	}
	var cache avro.SchemaCache
	for _, ref := range source.references {
		if _, err := cache.Parse(ref.text, javaNames); err != nil {
			return nil, err
		}
	}
	return cache.Parse(source.Schema.Schema, javaNames)
}

// avroChecker returns a check that a payload is exactly one value of the schema.
func avroChecker(source schemaSource) (func([]byte) error, error) {
	schema, err := parseAvro(source)
	return func(payload []byte) error {
		var value any
		rest, err := schema.Decode(payload, &value, avro.AliasInput())
		if mismatch, ok := errors.AsType[*avro.SemanticError](err); ok && mismatch.Field != "" {
			return violation(func(show func(string) string) string {
				return "its Avro bytes cannot be read at " + pointer(strings.Split(mismatch.Field, "."), show)
			})
		} else if err != nil {
			return errors.New("its Avro bytes cannot be read")
		} else if len(rest) > 0 {
			return fmt.Errorf("%d bytes follow its Avro value", len(rest))
		}
		return nil
	}, err
}

// avroType is one node of a schema, prepared for encoding JSON.
type avroType struct {
	// kind is Avro's word, such as "record" or "long", and name the type's tag in a union.
	kind, name, logical string

	// scalar encodes a type that holds no other.
	scalar *avro.Schema
	// inner is an array's items or a map's values.
	inner      *avroType
	fields     []avroField
	fieldNames map[string]bool
	// branches are a union's. forNumbers has those that round at the end.
	branches, forNumbers []avroBranch
}

type avroField struct {
	*avro.SchemaField
	of *avroType
}

type avroBranch struct {
	*avroType
	index int64
}

func compileAvro(source schemaSource) (*avroType, error) {
	schema, err := parseAvro(source)
	if err != nil {
		return nil, err
	}
	c := avroCompiler{named: map[string]*avroType{}}
	root := c.typeOf(schema.Root(), "")
	return root, c.err
}

type avroCompiler struct {
	named map[string]*avroType
	err   error
}

func (c *avroCompiler) typeOf(node *avro.SchemaNode, namespace string) *avroType {
	t := &avroType{kind: node.Type, name: node.Type}
	switch node.Type {
	case "record", "error":
		t.kind, t.name, t.fieldNames = "record", fullName(node.Name, node.Namespace), map[string]bool{}
		c.named[t.name] = t
		namespace = t.name[:max(0, strings.LastIndexByte(t.name, '.'))]
		for _, field := range node.Fields {
			t.fieldNames[field.Name] = true
			t.fields = append(t.fields, avroField{&field, c.typeOf(&field.Type, namespace)})
		}
	case "array":
		t.inner = c.typeOf(node.Items, namespace)
	case "map":
		t.inner = c.typeOf(node.Values, namespace)
	case "union":
		for i, branch := range node.Branches {
			t.branches = append(t.branches, avroBranch{c.typeOf(&branch, namespace), int64(i)})
		}
		rounding := map[string]int{"double": 1, "float": 2}
		t.forNumbers = slices.SortedStableFunc(slices.Values(t.branches), func(a, b avroBranch) int { return rounding[a.kind] - rounding[b.kind] })
	case "enum", "fixed":
		t.name = fullName(node.Name, node.Namespace)
		c.named[t.name] = t
		fallthrough
	case "null", "boolean", "int", "long", "float", "double", "bytes", "string":
		if node.OkLogicalType() {
			t.logical = node.LogicalType
		}
		var err error
		t.scalar, err = node.Schema(javaNames)
		c.err = cmp.Or(c.err, err)
	default:
		if known := cmp.Or(c.named[fullName(node.Type, namespace)], c.named[node.Type]); known != nil {
			return known
		}
		c.err = fmt.Errorf("type %q is not defined before its use", node.Type)
	}
	return t
}

func fullName(name, namespace string) string {
	if namespace == "" || strings.Contains(name, ".") {
		return name
	}
	return namespace + "." + name
}
