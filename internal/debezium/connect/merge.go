package connect

import "slices"

// maxDistinctSchemas bounds the comparisons for each array element. A duplicate that is
// not recognized is merged again.
const maxDistinctSchemas = 16

// inferMergedElement returns the schema of an array's elements under Expansion.MergeRecursively,
// or nil if they have none in common.
func (in *inference) inferMergedElement(items []*Value, parent *Schema, name []byte) *Schema {
	schemas := in.fields.take(len(items))[:0]
	for _, item := range items {
		var schema *Schema
		if item != nil && item.Type == Struct {
			schema = in.object(item, parent, name)
		} else {
			schema = in.infer(item, nil, nil)
		}
		if schema != nil && !slices.ContainsFunc(schemas[:min(len(schemas), maxDistinctSchemas)], func(s *Schema) bool { return sameShape(s, schema) }) {
			schemas = append(schemas, schema)
		}
	}
	if len(schemas) == 0 {
		return nil
	}
	return in.mergeSchemas(schemas)
}

// mergeSchemas returns the union of schemas, or nil if their types conflict. It overwrites the slice.
func (in *inference) mergeSchemas(schemas []*Schema) *Schema {
	// Bytes is the schema of null, which fits every type.
	schemas = slices.DeleteFunc(schemas, func(s *Schema) bool { return s.Type == Bytes })
	switch {
	case len(schemas) == 0:
		return optional[Bytes]
	case slices.ContainsFunc(schemas, func(s *Schema) bool { return s.Type != schemas[0].Type }):
		return nil
	case len(schemas) > 1 && schemas[0].Type == Array:
		return in.mergeArrays(schemas)
	case len(schemas) > 1 && schemas[0].Type == Struct:
		return in.mergeStructs(schemas)
	}
	return schemas[0]
}

func (in *inference) mergeArrays(arrays []*Schema) *Schema {
	// Debezium takes an array of strings that follows an empty array for its duplicate.
	skipStrings := arrays[0] == emptyArray
	elements := arrays[:0]
	for _, array := range arrays {
		skipStrings = skipStrings && array.Fields[0].Type == String
		if array != emptyArray && !skipStrings {
			elements = append(elements, array.Fields[0])
		}
	}
	if len(elements) == 0 {
		return emptyArray
	}
	if element := in.mergeSchemas(elements); element != nil {
		return in.newArraySchema(element)
	}
	return nil
}

// mergeStructs widens structs[0], and keeps the members in the order of the text.
func (in *inference) mergeStructs(structs []*Schema) *Schema {
	fieldCount := 0
	for _, s := range structs {
		fieldCount += len(s.Fields)
	}
	if in.mergedFieldCount += fieldCount; in.mergedFieldCount > maxValues {
		return nil
	}
	union := index{arena: in.Arena, names: in.names.take(fieldCount)[:0]}
	var schemasByField [][]*Schema
	for _, s := range structs {
		for i, name := range s.Names {
			if fieldIndex := union.find(name); fieldIndex < 0 {
				union.names, schemasByField = append(union.names, name), append(schemasByField, s.Fields[i:i+1:i+1])
			} else {
				schemasByField[fieldIndex] = append(schemasByField[fieldIndex], s.Fields[i])
			}
		}
	}
	union.close()
	fields := in.fields.take(len(schemasByField))
	for i, schemas := range schemasByField {
		if fields[i] = in.mergeSchemas(schemas); fields[i] == nil {
			return nil
		}
	}
	structs[0].Names, structs[0].Fields = union.names, fields
	return structs[0]
}
