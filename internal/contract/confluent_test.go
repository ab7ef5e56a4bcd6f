package contract

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/walpost/walpost/internal/config"
)

const encryptRuleSet = `{"domainRules": [{"name": "pii", "kind": "TRANSFORM", "mode": "WRITEREAD", "type": "ENCRYPT"}]}`

// serveRuleSet makes the mock return version 2 of subject "s", with ruleSet, for each path.
// The mock itself cannot store encodingRules or enableAt.
func serveRuleSet(fake *srfake.Registry, ruleSet string, paths ...string) {
	fake.ClearInterceptors()
	fake.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		for _, path := range paths {
			if r.URL.Path == path {
				_, _ = fmt.Fprintf(w, `{"subject": "s", "version": 2, "id": 2, "schema": "\"int\"", "ruleSet": %s}`, ruleSet)
				return true
			}
		}
		return false
	})
}

func TestSchemaWithAWriteRuleIsRefused(t *testing.T) {
	file := write(t, t.TempDir(), "s.avsc", `"int"`)
	for _, c := range []struct {
		ruleSet string
		refused bool
	}{
		{encryptRuleSet, true},
		{`{"domainRules": [{"name": "pii", "kind": "CONDITION", "mode": "WRITE", "type": "CEL"}], "enableAt": "CLIENT"}`, true},
		{`{"encodingRules": [{"name": "pii", "mode": "WRITEREAD", "type": "ENCRYPT_PAYLOAD"}]}`, true},
		{`{"domainRules": [{"name": "off", "mode": "WRITE", "disabled": true}, {"name": "pii", "mode": "WRITE"}]}`, true},
		{`{"domainRules": [{"name": "pii", "mode": "WRITE", "disabled": true}]}`, false},
		{`{"domainRules": [{"name": "pii", "mode": "READ"}]}`, false},
		{`{"domainRules": [{"name": "pii", "mode": "WRITE"}], "enableAt": "NONE"}`, false},
		{`{"migrationRules": [{"name": "pii", "mode": "UPDOWN", "type": "JSONATA"}]}`, false},
		{`null`, false},
	} {
		for _, schema := range []config.Schema{{}, {Version: 2}, {File: file}} {
			schema.Type, schema.Subject = "T", "s"
			fake, conf := fakeRegistry(t, schema)
			serveRuleSet(fake, c.ruleSet, "/subjects/s", "/subjects/s/versions/latest", "/subjects/s/versions/2")
			o := open(t, conf)
			expectedBuild, expectedCheck := "v2 ", "[]"
			if c.refused {
				const reason = `version 2 of subject "s" has write rule "pii"`
				expectedBuild, expectedCheck = "wait: "+reason, "["+reason
			}
			expect(t, o.build("T", "", "1"), expectedBuild)
			expect(t, o.build("T", "2", "1"), expectedBuild)
			expect(t, fmt.Sprint(o.set.CheckRegistry(t.Context())), expectedCheck)
		}
	}
}

func TestNewWriteRuleEvictsTheCachedLatestVersion(t *testing.T) {
	fake, conf := fakeRegistry(t, config.Schema{Type: "T", Subject: "s"})
	conf.Registry.Refresh = time.Nanosecond
	add(t, fake, "s", sr.Schema{Schema: `"int"`})
	o := open(t, conf)
	expect(t, o.build("T", "", "1"), "v1 ")
	serveRuleSet(fake, encryptRuleSet, "/subjects/s/versions/latest")
	expect(t, o.build("T", "", "1"), "wait:", "ENCRYPT")
	fail(fake, http.StatusServiceUnavailable)
	expect(t, o.build("T", "", "1"), "wait:")
}

func TestFileThatWouldInheritAWriteRuleIsNotRegistered(t *testing.T) {
	fake, conf := fakeRegistry(t, config.Schema{Type: "T", Subject: "s", File: write(t, t.TempDir(), "s.avsc", `"long"`)})
	conf.Registry.Register = true
	serveRuleSet(fake, encryptRuleSet, "/subjects/s/versions/latest")
	o := open(t, conf)
	expect(t, fmt.Sprint(o.set.CheckRegistry(t.Context())), "[version 2", "ENCRYPT")
	if expect(t, o.build("T", "", "1"), "wait:", "ENCRYPT"); fake.SubjectExists("s") {
		t.Error("the file was registered")
	}
}

func TestReferencesResolveInTheContextOfTheirParent(t *testing.T) {
	newSchema := func(subject, name, fields string, references ...sr.SchemaReference) sr.SubjectSchema {
		text := fmt.Sprintf(`{"type": "record", "name": %q, "fields": [%s]}`, name, fields)
		return sr.SubjectSchema{Subject: subject, Version: 1, ID: 1, Schema: sr.Schema{Schema: text, References: references}}
	}
	const a, b, pair = `{"name": "a", "type": "int"}`, `{"name": "b", "type": "int"}`, `{"name": "v", "type": "Pair"}`
	pairReference := sr.SchemaReference{Name: "Pair", Subject: "pair", Version: 1}
	schemas := map[string]sr.SubjectSchema{}
	for _, schema := range []sr.SubjectSchema{
		newSchema("pair", "Pair", a+","+b), newSchema(":.eu:pair", "Pair", b+","+a),
		newSchema("order", "Order", pair, pairReference), newSchema(":.eu:order", "Order", pair, pairReference),
		newSchema(":.us:nested", "Nested", `{"name": "v", "type": "Order"}`, sr.SchemaReference{Name: "Order", Subject: ":.eu:order", Version: 1}),
	} {
		schemas[schema.Subject] = schema
	}
	schemas["alias"] = schemas[":.eu:order"]
	// Confluent's serializer ignores the rules of a referenced schema.
	withRule := schemas["pair"]
	withRule.SchemaRuleSet = &sr.SchemaRuleSet{DomainRules: []sr.SchemaRule{{Name: "pii", Mode: sr.SchemaRuleModeWrite}}}
	schemas["pair"] = withRule

	const payload = `{"v": {"a": 1, "b": 2}}`
	for _, c := range []struct{ subject, payload, expected string }{
		{"order", payload, "\x02\x04"},
		{":.eu:order", payload, "\x04\x02"},
		{"alias", payload, "\x04\x02"},
		{":.us:nested", `{"v": ` + payload + `}`, "\x04\x02"},
	} {
		fake, conf := fakeRegistry(t, config.Schema{Type: "T", Subject: c.subject})
		fake.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
			schema, found := schemas[strings.Split(r.URL.Path, "/")[2]]
			return found && json.NewEncoder(w).Encode(schema) == nil
		})
		expect(t, open(t, conf).build("T", "", c.payload), "v1 \x00\x00\x00\x00\x01"+c.expected)
	}
}

func TestWireFormatOfBytesAndLocalTimestamps(t *testing.T) {
	localTimestamp := func(unit string) string { return `{"type": "long", "logicalType": "local-timestamp-` + unit + `"}` }
	long := strings.Repeat("x", 200)
	for _, c := range []struct {
		schema            string
		format            config.Word
		payload, expected string
	}{
		{`"bytes"`, config.PayloadJSON, `"abc"`, "abc"},
		{`{"type": "bytes"}`, config.PayloadJSON, strconv.Quote(long), long},
		{`"bytes"`, config.PayloadJSON, `""`, ""},
		{`"bytes"`, config.PayloadAvro, "\x06abc", "abc"},
		{decimal, config.PayloadJSON, `-1.28`, "\x80"},
		{`["bytes"]`, config.PayloadJSON, `"abc"`, "\x00\x06abc"},
		{`"string"`, config.PayloadJSON, `"abc"`, "\x06abc"},
		{localTimestamp("millis"), config.PayloadJSON, `"1970-01-01T00:00:00.001"`, "\x02"},
		{localTimestamp("millis"), config.PayloadJSON, `"1970-01-01T00:00:00.001+02:00"`, "\x02"},
		{localTimestamp("micros"), config.PayloadJSON, `"1969-12-31T23:59:59.999999"`, "\x01"},
		{localTimestamp("nanos"), config.PayloadJSON, `"1970-01-01T00:00:00.000000002"`, "\x04"},
		{`["null", ` + localTimestamp("millis") + `]`, config.PayloadJSON, `"1970-01-01T00:00"`, "\x02\x00"},
	} {
		fake, conf := fakeRegistry(t, config.Schema{Type: "T", Subject: "s", Payload: c.format})
		add(t, fake, "s", sr.Schema{Schema: c.schema})
		if actual, expected := open(t, conf).build("T", "1", c.payload), "v1 \x00\x00\x00\x00\x01"+c.expected; actual != expected {
			t.Errorf("%s as %s: got %q, expected %q", c.payload, c.schema, actual, expected)
		}
	}
}
