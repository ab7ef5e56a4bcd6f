package debezium_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

const (
	idColumn        = "id uuid PRIMARY KEY DEFAULT gen_random_uuid(), "
	routingColumns  = idColumn + "aggregatetype varchar(255) NOT NULL, aggregateid varchar(255) NOT NULL, type varchar(255) NOT NULL, "
	standardColumns = routingColumns + "payload jsonb"
	textColumns     = routingColumns + "payload text"
	byteaColumns    = routingColumns + "payload bytea"

	// null in a list of payloads is SQL's NULL.
	null = "\x00"
)

func quote(text string) string {
	if text == null {
		return "NULL"
	}
	return "'" + strings.ReplaceAll(text, "'", "''") + "'"
}

var awkwardKeys = []string{"42", "", "a b", `q"uo\te`, "é€😀", "tab\there", "null", "</k>&\u2028\x7f\x01"}

// events inserts a row for each payload, under two routes and awkward keys. Its ids count up, so a failure names its row.
func events(payloads ...string) string {
	rows := make([]string, len(payloads))
	for i, payload := range payloads {
		rows[i] = fmt.Sprintf("('%032d', '@@-%s', %s, 'Type%d', %s)",
			i, []string{"Order", "user_v1"}[i%2], quote(awkwardKeys[i%len(awkwardKeys)]), i%3, quote(payload))
	}
	return "INSERT INTO @@.outbox (id, aggregatetype, aggregateid, type, payload) VALUES " + strings.Join(rows, ",\n") + ";"
}

// messages emits each content as a transactional logical message.
func messages(contents ...string) string {
	var sql strings.Builder
	for _, content := range contents {
		sql.WriteString("SELECT pg_logical_emit_message(true, '@@', " + quote(content) + "::text);")
	}
	return sql.String()
}

// ordinary holds valid JSON that no converter refuses.
var ordinary = []string{
	`{"id": 1, "total": 10.50, "lines": [{"sku": "a", "n": 2}, {"sku": "b", "n": 3}], "note": null, "tags": []}`,
	`{}`, null, `"text"`, `17`, `null`, `{"nested": {"deep": {"list": [1, 2, null]}}, "big": 3000000000}`,
	`{"s": "é€😀 \"q\" \\ / \b\f\n\r\t \u0001 \u007f \u2028 <&> \ud7a3"}`, `{"mixed": [1, "a"]}`, `{"ok": true}`,
}

var binary = []string{`\x00ff10`, `\x`, null, `{"a": 1}`, `\xfbfffe`}

// awkward holds text at every edge of JSON expansion.
var awkward = []string{
	``, ` `, "\t\n", ` {"a":1}`, `plain`, `{`, `{"a":1} trailing`, `{"a":1}{"b":2}`, `{"a":1,}`, `{'a':1}`, `{"a":01}`, `{"a":1.}`,
	`{"a":.5}`, `{"a":+1}`, `{"a":-}`, `{"a":NaN}`, `{"a":tru}`, `{"a":truex}`, `{"a":"\x"}`, `{"a":"\u12"}`, `{"a":"\u+123"}`,
	"{\"a\":\"raw\ttab\"}", "{\r\n\t\"a\" : [ 1 , 2 ] }", "{\"a\":\f1}", `{"a":1 "b":2}`, `{"a":[1,]}`, `{"a":[1}`,
	`[]`, `[1]`, `[{"a":1}]`, `[1,"a"]`, `[null]`, `{"":1}`, `{"":null,"a":1}`, `{" ":{"b":{"c":1}}}`, `{"a.b":{"c\"d":{"😀":1}}}`,
	`{"a":1,"b":2,"a":"last"}`, `{"a":[1,"x"],"a":1}`, `{"a":null}`, `{"a":[]}`, `{"a":{}}`, `{"a":[{}]}`, `{"a":[null]}`, `{"a":[null,1]}`,
	`{"a":[[]]}`, `{"a":[[],[1]]}`, `{"a":[[1],[]]}`, `{"a":[[1],["x"]]}`, `{"a":[[1],[1,"x"]]}`, `{"a":[[1],null,[2,null]]}`,
	`{"a":[[{"x":{"y":{"z":1}}}],[{"w":2}]]}`, `{"a":[[{" ":{"y":{"z":1}}}]]}`, `{"a":[1,2.5]}`, `{"a":[1,3000000000]}`, `{"a":[true,false,null]}`,
	`{"a":[{"p":1},{"p":1.5}]}`, `{"a":[{"p":1},null]}`, `{"a":[{"p":1},null,{"p":1,"q":2}]}`, `{"a":[{"p":1},{"p":1,"q":2},{}]}`,
	`{"a":[{"p":null},{"p":1}]}`, `{"a":[{"p":[]},{"p":["x"]}]}`, `{"a":[{"p":[]},{"p":1}]}`, `{"a":[{"p":{}},{"p":1}]}`, `{"a":[{"p":1},2]}`,
	`{"a":[{"y":{"p":1}},{"x":2,"y":{"q":3}}]}`, `{"a":[{"y":[{"p":1}]},{"y":[{"q":3}]}]}`, `{"a":[{"y":{"p":1}},{"y":{"p":"x"}}]}`,
	`{"a":[[],["x"],[null]]}`, `{"a":[["x"],[],[null]]}`, `{"a":[[null],[],["x"]]}`, `{"a":[[],[null],[1]]}`, `{"a":[[],1]}`, `{"a":[[],{"p":1}]}`,
	`{"a":[{"p":[]},{"p":[1]}]}`, `{"a":[{"p":[],"q":1},{"p":["x"]},{"p":[null]}]}`, `{"a":[{"q":1},{"p":null},{"r":true,"p":{"s":1}}]}`,
	`{"a":2147483647,"b":2147483648,"c":-2147483648,"d":-2147483649,"e":9223372036854775807,"f":-9223372036854775808}`,
	`{"a":9223372036854775808}`, `{"a":[1.5,9223372036854775808]}`, `{"a":-0,"b":-0.0,"c":0.0,"d":0e0,"e":1.0,"f":100.000,"g":-1.50}`,
	`{"a":12345678.9,"b":0.0001,"c":0.001,"d":9999999.999,"e":1e7,"f":1E+2,"g":1.5e-10,"h":0.1234567890123456789,"i":10.0,"j":-0.50}`,
	`{"a":1e999,"b":-1e999,"c":1e-999,"d":4.9e-324,"e":1.7976931348623157e308}`, `{"a":0.` + strings.Repeat("1", 1200) + `}`,
	`{"a":"\ud83d\ude00","b":"\ud83d","c":"\ude00x","d":"\u0000","e":"\u00e9\/"}`,
	strings.Repeat(`{"a":`, 100) + `1` + strings.Repeat(`}`, 100), `{"a":[[{"b":[1]}],[{"b":["x"]}]]}`,
	`{"a":` + strings.Repeat(`[`, 1001) + strings.Repeat(`]`, 1001) + `}`,
	wide(60), `{"a":[` + wide(30) + `,` + wide(50) + `]}`, null, `{"last":true}`,
}

// wide has a null early on and a name twice, among enough members to be hashed.
func wide(members int) string {
	parts := []string{`"m1":0`, `"gone":null`}
	for i := range members {
		parts = append(parts, fmt.Sprintf(`"m%d":%d`, i, i))
	}
	return "{" + strings.Join(parts, ",") + "}"
}

// generator writes random JSON. Objects in one array differ only in how many of the
// same members they have; awkward has arrays of other shapes.
type generator struct {
	*rand.Rand
	// alike gives them all the same members, for jsonb, which reorders them.
	alike bool
}

func randomPayloads(seed uint64, alike bool) []string {
	g := generator{rand.New(rand.NewPCG(seed, 0)), alike}
	payloads := make([]string, 500)
	for i := range payloads {
		payloads[i] = "{" + strings.Join(g.members(3), ",") + "}"
	}
	return append(payloads, `{"last":true}`)
}

func (g generator) members(depth int) []string {
	members := make([]string, g.IntN(7))
	for i := range members {
		members[i] = fmt.Sprintf(`"%d%s":%s`, i, g.text(), g.value(depth))
	}
	return members
}

func (g generator) value(depth int) string {
	kind := g.IntN(11)
	if depth == 0 || kind < 7 {
		return g.scalar(kind % 7)
	}
	if kind == 7 {
		return "{" + strings.Join(g.members(depth-1), ",") + "}"
	}
	items, members, scalar := make([]string, g.IntN(5)), g.members(depth-1), g.IntN(7)
	for i := range items {
		switch {
		case g.IntN(40) == 0:
			items[i] = g.scalar(g.IntN(7))
		case kind == 8:
			items[i] = g.scalar(scalar)
		case kind == 9 && g.alike:
			items[i] = "{" + strings.Join(members, ",") + "}"
		case kind == 9:
			items[i] = "{" + strings.Join(members[:len(members)-g.IntN(len(members)/2+1)], ",") + "}"
		default:
			items[i] = "[" + g.scalar(scalar) + "]"
		}
	}
	return "[" + strings.Join(items, ",") + "]"
}

func (g generator) scalar(kind int) string {
	switch kind {
	case 0:
		return "null"
	case 1:
		return fmt.Sprint(g.IntN(2) == 0)
	case 2:
		return fmt.Sprint(int32(g.Uint32()) >> g.IntN(32))
	case 3:
		return fmt.Sprint(int64(g.Uint64()) >> g.IntN(30))
	case 4:
		return fmt.Sprintf("%.*f", 1+g.IntN(6), g.NormFloat64()*float64(g.IntN(1<<g.IntN(26)+1)))
	case 5:
		return fmt.Sprintf("%d.%de%d", g.IntN(100), g.Int64()>>g.IntN(63), g.IntN(600)-300)
	}
	return `"` + g.text() + `"`
}

func (g generator) text() string {
	pieces := []string{"a", "Zq", "some plain words", " ", "é", "€", "힣", "😀", `\"`, `\\`, `\/`, `\n`, `\u001f`, `\ud83e\udd16`, "'", "<", ".", "="}
	var text strings.Builder
	for range g.IntN(5) {
		text.WriteString(pieces[g.IntN(len(pieces))])
	}
	return text.String()
}
