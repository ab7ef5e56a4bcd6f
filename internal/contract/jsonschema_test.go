package contract

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"
	"golang.org/x/text/encoding/unicode"

	"github.com/walpost/walpost/internal/config"
)

func TestViolationNamesThePathButNoValue(t *testing.T) {
	o := open(t, ofFileAlone(write(t, t.TempDir(), "s.json", `{"additionalProperties": false, "properties": {
		"mail": {"format": "email"}, "state": {"enum": ["new"]}, "a/b": {"pattern": "^x$"}, "never": false,
		"cents": {"multipleOf": 0.01}, "maybe": {"anyOf": [{"type": "null"}, {"type": "integer"}]},
		"lines": {"items": {"required": ["sku"], "properties": {"sku": {"const": "x"}}}}}}`)))
	expect(t, o.build("T", "", `{"cents": 19.99, "maybe": 1.0}`), "v1 ")
	for payload, want := range map[string]string{
		`{"mail": "secret"}`:                                "/mail fails format",
		`{"state": "secret"}`:                               "/state fails enum",
		`{"a/b": "secret"}`:                                 "/a~1b fails pattern",
		`{"never": "secret"}`:                               "/never fails false",
		`{"other": "secret"}`:                               "/other fails additionalProperties",
		`{"maybe": "secret"}`:                               "/maybe fails anyOf",
		`{"lines": [{"sku": "x"}, {"sku": "secret"}]}`:      "/lines/1/sku fails const",
		`{"lines": [{}, {}, {}, {}, {}]}`:                   "/lines/2/sku fails required; and 2 more",
		`{"state": "secret", "state": "new"}`:               `member "state" is given twice`,
		`secret`:                                            "it is not JSON",
		"\"secret\xff\"":                                    "it is not JSON in UTF-8",
		`{"cents": 1e99999999}`:                             "in its exponent",
		strings.Repeat("[", 101) + strings.Repeat("]", 101): "nested more than 100 deep",
	} {
		got := o.build("T", "", payload)
		if expect(t, got, "dead:", want); strings.Contains(got, "secret") {
			t.Errorf("%s quotes a value", got)
		}
	}
}

func TestFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	const clean = "{\n  \"enum\": [\"Zoë\"]\n}\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	must(t, err)
	for _, text := range []string{"\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"), utf16} {
		if got, err := readSchemaFile(write(t, t.TempDir(), "s.json", text)); got != clean || err != nil {
			t.Errorf("%q became %q, %v", text, got, err)
		}
	}
}

func TestUnusableFileIsRefusedAtTheStart(t *testing.T) {
	for text, want := range map[string]string{
		"":                                  "line 1 is not JSON",
		"{\n\"type\": \"object\",\n}":       "line 3 is not JSON",
		"{\"enum\": [\"Zo\xeb\"]}":          "is not UTF-8",
		`{"required": [], "required": []}`:  `"required" is given twice`,
		`{"type": "record"}`:                "/type",
		`{"$ref": "absent.json"}`:           "absent.json: no such file",
		`{"pattern": "(?=a)"}`:              "/pattern",
		"{}" + strings.Repeat(" ", 1<<20+1): "larger than 1 MiB",
	} {
		_, err := Load(ofFileAlone(write(t, t.TempDir(), "s.json", text)))
		expect(t, fmt.Sprint(err), `the schema of "T"`, "s.json", want)
	}
}

func TestRelativeReferenceFindsItsFileWhateverTheID(t *testing.T) {
	for _, id := range []string{"", `"$id": "https://shop.invalid/v1/events/order",`, `"$id": "order",`} {
		dir := t.TempDir() + "/50% #1"
		write(t, dir, "common/money.json", `{"$ref": "positive.json#/$defs/n"}`)
		write(t, dir, "common/positive.json", "\ufeff"+`{"$defs": {"n": {"minimum": 0}}}`)
		o := open(t, ofFileAlone(write(t, dir, "events/order.json", `{`+id+`"$ref": "../common/money.json"}`)))
		expect(t, o.build("T", "", "1"), "v1 1")
		expect(t, o.build("T", "", "-1"), "dead:", "fails minimum")
	}
}

func TestNoReferenceIsFetched(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		t.Errorf("%s was fetched", r.URL)
		fmt.Fprint(w, "{}")
	}))
	defer server.Close()
	fake, conf := fakeRegistry(t, config.Schema{Type: "T", Subject: "s"})
	o := open(t, conf)
	for _, schema := range []string{`{"$ref": "URL/a"}`, `{"$schema": "URL/a"}`, `{"$dynamicRef": "URL/a", "$schema": "https://json-schema.org/draft/2020-12/schema"}`, `{"$id": "URL/a", "items": {"$ref": "b"}}`} {
		schema = strings.ReplaceAll(schema, "URL", server.URL)
		_, err := Load(ofFileAlone(write(t, t.TempDir(), "s.json", schema)))
		expect(t, fmt.Sprint(err), "the schema of", "fetches no schema from the network")
		add(t, fake, "s", sr.Schema{Type: sr.TypeJSON, Schema: schema})
		expect(t, o.build("T", "", "1"), "wait:", "only to its references in the registry")
	}
	add(t, fake, "s", sr.Schema{Type: sr.TypeJSON, Schema: `{"$ref": "file://` + write(t, t.TempDir(), "local.json", "{}") + `"}`})
	expect(t, o.build("T", "", "1"), "wait:", "only to its references in the registry")
}
