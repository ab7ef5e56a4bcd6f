package contract

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/record"
)

// outbox builds rows through a Set, as the relay does.
type outbox struct {
	set     *Set
	mapping record.Mapping
	env     decoder.Envelope
	event   record.Event
}

func open(t testing.TB, conf config.Contracts) *outbox {
	t.Helper()
	whole := config.Default()
	whole.Contracts = conf
	must(t, whole.Validate())
	set, err := Load(conf)
	must(t, err)
	o := &outbox{set: set, env: decoder.Envelope{Relation: &decoder.Relation{OID: 1}, Values: [][]byte{[]byte("1"), []byte("k"), nil, nil, nil}}}
	for _, name := range []string{"id", "key", "type", "schema_version", "payload"} {
		o.env.Relation.Columns = append(o.env.Relation.Columns, decoder.Column{Name: name, Type: pgtype.TextOID})
	}
	o.mapping, err = set.Wrap(record.Standard{Mapping: config.Mapping{Tombstones: true}}).Bind(t.Context(), o.env.Relation)
	must(t, err)
	return o
}

// build returns "v<version> <value>", "dead: <reason>" or "wait: <reason>". An empty argument is NULL.
func (o *outbox) build(eventType, version, payload string) string {
	for i, text := range []string{eventType, version, payload} {
		if o.env.Values[2+i] = nil; text != "" {
			o.env.Values[2+i] = []byte(text)
		}
	}
	switch err := o.mapping.Build(&o.env, &o.event); {
	case record.IsPostponed(err):
		return "wait: " + err.Error()
	case err != nil:
		return "dead: " + record.InFull(err)
	}
	return fmt.Sprintf("v%s %s", o.event.SchemaVersion(), o.event.Value)
}

func write(t testing.TB, dir, name, text string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func ofFileAlone(path string) config.Contracts {
	return config.Contracts{Schemas: []config.Schema{{Type: "T", File: path}}}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// expect wants each phrase in got, the first at its start.
func expect(t testing.TB, got string, phrases ...string) {
	t.Helper()
	for i, phrase := range phrases {
		if at := strings.Index(got, phrase); at < 0 || i == 0 && at > 0 {
			t.Errorf("got %q, want %q", got, phrases)
			return
		}
	}
}

func TestTypeAndVersionChooseTheSchema(t *testing.T) {
	dir := t.TempDir()
	conf := config.Contracts{Schemas: []config.Schema{
		{Type: "T", File: write(t, dir, "1.json", `{"type": "string"}`)},
		{Type: "T", File: write(t, dir, "2.json", `{"type": "number"}`), Version: 2},
	}}
	o := open(t, conf)
	expect(t, o.build("T", "", `5`), "v2 5")
	expect(t, o.build("T", "1", `"a"`), `v1 "a"`)
	expect(t, o.build("T", "1", `5`), "dead:", "version 1", "the top level fails type (number, not string)")
	if string(o.event.Key) != "k" || o.event.Topic == "" {
		t.Errorf("a violation lost its lane: %+v", o.event)
	}
	expect(t, o.build("T", "3", `5`), "dead:", "no schema of version 3")
	for _, version := range []string{"0", "-1", "-2", "v1", "1.0", "99999999999"} {
		expect(t, o.build("T", version, `5`), "dead:", "not a whole number")
	}
	expect(t, o.build("U", "", `5`), "dead:", `"U" has no schema`)
	expect(t, o.build("", "", `5`), "dead:", "it has no type")
	if got := o.build("T", "", ""); got != "v " || o.event.Value != nil {
		t.Errorf("a tombstone became %q", got)
	}
	conf.Unlisted = config.UnlistedPass
	expect(t, open(t, conf).build("U", "", `not JSON`), "v not JSON")
}

func TestWithoutContractsTheBuilderIsUntouched(t *testing.T) {
	set, err := Load(config.Contracts{})
	if _, plain := set.Wrap(record.Standard{}).(record.Standard); !plain || err != nil {
		t.Fatal("it is wrapped", err)
	}
}

func TestMistakesInTheConfigAreNamed(t *testing.T) {
	at := config.Registry{URL: config.List{"http://localhost"}}
	subject := []config.Schema{{Type: "T", Subject: "s"}}
	for want, conf := range map[string]config.Contracts{
		"schemas is empty":          {Registry: at},
		"needs a file, a subject":   {Schemas: []config.Schema{{Type: "T"}}},
		"needs contracts.registry":  {Schemas: subject},
		"needs a subject":           ofFileAlone("a.AVSC"),
		"listed twice":              {Schemas: []config.Schema{{Type: "T", File: "a"}, {Type: "T", File: "b", Version: 1}}},
		"remove version":            {Registry: at, Schemas: []config.Schema{{Type: "T", File: "a", Subject: "s", Version: 1}}},
		"needs payload: protobuf":   {Registry: at, Schemas: []config.Schema{{Type: "T", Subject: "s", MessageIndex: []int{1}}}},
		"must be an http":           {Schemas: subject, Registry: config.Registry{URL: config.List{"localhost:8081"}}},
		"must hold no login":        {Schemas: subject, Registry: config.Registry{URL: config.List{"http://me:secret@localhost"}}},
		"registry needs a username": {Schemas: subject, Registry: config.Registry{URL: at.URL, Password: "secret"}},
	} {
		whole := config.Default()
		whole.Contracts = conf
		if got := fmt.Sprint(whole.Validate()); !strings.Contains(got, want) || strings.Contains(got, "secret") {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestContractsApplyToTranscodedMessages(t *testing.T) {
	set, err := Load(ofFileAlone(write(t, t.TempDir(), "s.json", `{"properties": {"name": {"const": "é"}}}`)))
	must(t, err)
	mapping, err := set.Wrap(record.Transcoder{Builder: record.Standard{Prefix: "p"}, Encoding: "LATIN1"}).Bind(t.Context(), decoder.Messages)
	must(t, err)
	var event record.Event
	content := []byte(`{"id": "1", "type": "T", "payload": {"name": "` + "\xe9" + `"}}`)
	must(t, mapping.Build(&decoder.Envelope{Relation: decoder.Messages, Values: [][]byte{[]byte("p"), content}}, &event))
	expect(t, fmt.Sprintf("v%s %s", event.SchemaVersion(), event.Value), `v1 {"name": "é"}`)
}
