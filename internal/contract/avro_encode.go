package contract

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"uuid"
)

// The library encodes the scalars, and this file what holds them. Given a whole
// value, the library would drop members that are no fields, and try a union's
// branches until one took what was left: both lose data in silence.

// misfit is a value that its type does not take.
type misfit struct {
	// steps lead from the value up to the top.
	steps  []string
	reason string
}

func (m *misfit) under(step string) *misfit {
	m.steps = append(m.steps, step)
	return m
}

func (t *avroType) encodeJSON(dst, payload []byte) ([]byte, error) {
	value, err := parseJSON(payload)
	if err != nil {
		return nil, err
	}
	dst, bad := t.append(dst, value, 0)
	if bad != nil {
		slices.Reverse(bad.steps)
		return nil, violation(func(show func(string) string) string { return pointer(bad.steps, show) + " " + bad.reason })
	}
	return dst, nil
}

// append uses binary.AppendVarint for counts and indexes, which is Avro's long.
func (t *avroType) append(dst []byte, value any, depth int) ([]byte, *misfit) {
	items, isArray := value.([]any)
	members, isObject := value.(map[string]any)
	switch {
	case depth > 2*deepestNesting:
		return nil, &misfit{reason: "has a default that contains itself"}
	case t.scalar != nil:
		if dst, ok := t.appendScalar(dst, value); ok {
			return dst, nil
		}
	case t.kind == "union":
		return t.appendUnion(dst, value, depth)
	case t.kind == "record" && isObject:
		return t.appendRecord(dst, members, depth+1)
	case t.kind == "array" && isArray:
		return t.appendArray(dst, items, depth+1)
	case t.kind == "map" && isObject:
		return t.appendMap(dst, members, depth+1)
	}
	return nil, t.refusal()
}

func (t *avroType) refusal() *misfit {
	names := []string{cmp.Or(t.logical, t.name)}
	if t.kind == "union" {
		names = nil
		for _, branch := range t.branches {
			names = append(names, cmp.Or(branch.logical, branch.name))
		}
	}
	return &misfit{reason: "does not fit Avro type " + strings.Join(names, " or ")}
}

func (t *avroType) appendScalar(dst []byte, value any) ([]byte, bool) {
	switch v := value.(type) {
	case []any, map[string]any:
		return nil, false
	case string:
		switch t.logical {
		case "decimal", "big-decimal":
			value = json.Number(v) // or text that is no number would pass as the decimal's bytes
		case "local-timestamp-millis", "local-timestamp-micros", "local-timestamp-nanos":
			// The library requires an offset. Java's LocalDateTime omits zero seconds.
			for _, layout := range []string{"2006-01-02T15:04:05", "2006-01-02T15:04"} {
				if local, err := time.Parse(layout, v); err == nil {
					value = local
					break
				}
			}
		case "uuid":
			if _, err := uuid.Parse(v); err != nil || len(v) != 36 {
				return nil, false
			}
		}
	case json.Number:
		if t.kind == "float" || t.kind == "double" {
			bits := 64
			if t.kind == "float" {
				bits = 32
			}
			if _, err := strconv.ParseFloat(string(v), bits); err != nil {
				return nil, false // it would become infinity
			}
		}
	}
	dst, err := t.scalar.AppendEncode(dst, value)
	return dst, err == nil
}

func (t *avroType) appendRecord(dst []byte, members map[string]any, depth int) ([]byte, *misfit) {
	if bad := t.checkNames(members); bad != nil {
		return nil, bad
	}
	for _, field := range t.fields {
		value, given := members[field.Name]
		if !given {
			value = field.Default
		}
		var bad *misfit
		if dst, bad = field.of.append(dst, value, depth); bad != nil {
			return nil, bad.under(field.Name)
		}
	}
	return dst, nil
}

// checkNames wants a member for each field that has no default, and no other member.
func (t *avroType) checkNames(members map[string]any) *misfit {
	known := 0
	for _, field := range t.fields {
		if _, given := members[field.Name]; given {
			known++
		} else if !field.HasDefault {
			return &misfit{[]string{field.Name}, "is missing and has no default"}
		}
	}
	if known == len(members) {
		return nil
	}
	strays := slices.DeleteFunc(slices.Collect(maps.Keys(members)), func(name string) bool { return t.fieldNames[name] })
	return &misfit{[]string{slices.Min(strays)}, "is no field of " + t.name}
}

func (t *avroType) appendArray(dst []byte, items []any, depth int) ([]byte, *misfit) {
	dst = openBlock(dst, len(items))
	for i, item := range items {
		var bad *misfit
		if dst, bad = t.inner.append(dst, item, depth); bad != nil {
			return nil, bad.under(strconv.Itoa(i))
		}
	}
	return append(dst, 0), nil
}

// appendMap sorts, so that an event that is sent again has the same bytes.
func (t *avroType) appendMap(dst []byte, members map[string]any, depth int) ([]byte, *misfit) {
	dst = openBlock(dst, len(members))
	for _, name := range slices.Sorted(maps.Keys(members)) {
		dst = append(binary.AppendVarint(dst, int64(len(name))), name...)
		var bad *misfit
		if dst, bad = t.inner.append(dst, members[name], depth); bad != nil {
			return nil, bad.under(name)
		}
	}
	return append(dst, 0), nil
}

// openBlock writes a count, unless it is 0, which ends the blocks.
func openBlock(dst []byte, count int) []byte {
	if count == 0 {
		return dst
	}
	return binary.AppendVarint(dst, int64(count))
}

// appendUnion never goes back on a branch that holds other values, so the work stays linear.
func (t *avroType) appendUnion(dst []byte, value any, depth int) ([]byte, *misfit) {
	branches := t.branches
	var chosen avroBranch
	switch v := value.(type) {
	case map[string]any:
		chosen, value = t.branchOfObject(v)
	case []any:
		chosen = t.first("array")
	case json.Number:
		branches = t.forNumbers
	}
	if chosen.avroType != nil {
		return chosen.append(binary.AppendVarint(dst, chosen.index), value, depth)
	}
	for _, branch := range branches {
		if branch.scalar == nil || (value == nil) != (branch.kind == "null") {
			continue
		}
		if encoded, ok := branch.appendScalar(binary.AppendVarint(dst, branch.index), value); ok {
			return encoded, nil
		}
	}
	return nil, t.refusal()
}

// branchOfObject prefers a record with these very fields, then a branch that the
// object names as Avro's own JSON does, then a map.
func (t *avroType) branchOfObject(members map[string]any) (avroBranch, any) {
	for _, branch := range t.branches {
		if branch.kind == "record" && branch.checkNames(members) == nil {
			return branch, members
		}
	}
	asMap := t.first("map")
	for _, branch := range t.branches {
		// A map may well have a key "string", but hardly a record's name.
		mayBeTag := len(members) == 1 && (asMap.avroType == nil || branch.kind == "record")
		if inner, named := members[branch.name]; named && mayBeTag {
			return branch, inner
		}
	}
	// Failing that, the first record says what is wrong.
	return cmp.Or(asMap, t.first("record")), members
}

func (t *avroType) first(kind string) avroBranch {
	if i := slices.IndexFunc(t.branches, func(b avroBranch) bool { return b.kind == kind }); i >= 0 {
		return t.branches[i]
	}
	return avroBranch{}
}
