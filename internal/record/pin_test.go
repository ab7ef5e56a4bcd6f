package record

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgtype"
	"go.yaml.in/yaml/v4"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/fault"
)

// parseCatalog reads attributes in attnum order: "-" is dropped, and "*name" is generated and unpublished.
func parseCatalog(oid uint32, attributes string) Catalog {
	catalog := Catalog{Relation: &decoder.Relation{OID: oid, Schema: "public", Name: "outbox"}}
	for name := range strings.FieldsSeq(attributes) {
		switch name[0] {
		case '-':
			catalog.Attributes = append(catalog.Attributes, Attribute{Dropped: true})
		case '*':
			catalog.Attributes = append(catalog.Attributes, Attribute{Name: name[1:], Generated: true})
		default:
			catalog.Attributes = append(catalog.Attributes, Attribute{Name: name})
			catalog.Relation.Columns = append(catalog.Relation.Columns, decoder.Column{Name: name, Type: pgtype.TextOID})
		}
	}
	return catalog
}

func parseMapping(t *testing.T, text string) (mapping config.Mapping) {
	t.Helper()
	if err := yaml.Unmarshal([]byte(text), &mapping); err != nil {
		t.Fatal(err)
	}
	return mapping
}

// storeAndLoad returns pin as it is after a round trip through walpost.slots.
func storeAndLoad(t *testing.T, pin *PinnedMapping) (loaded *PinnedMapping) {
	t.Helper()
	text, err := json.Marshal(pin)
	if err == nil {
		err = json.Unmarshal(text, &loaded)
	}
	if err != nil {
		t.Fatal(err)
	}
	return loaded
}

func bindPinned(t *testing.T, conf config.Mapping, pin *PinnedMapping, rel *decoder.Relation) (Mapping, error) {
	loadPin := func(context.Context, *decoder.Relation) (*PinnedMapping, error) { return pin, nil }
	return Standard{Mapping: conf, LoadPin: loadPin}.Bind(t.Context(), rel)
}

func TestPinnedMappingAcrossMigrations(t *testing.T) {
	const standard = "id aggregate_type aggregate_id payload"
	const unchanged = "topic: outbox.event.{aggregate_type}, key: aggregate_id, value: payload, id: id"
	for name, c := range map[string]struct {
		// history lists the catalogs that the relay saw. A "+" prefix marks a replacement table.
		history []string
		// layout is the relation to bind; it defaults to the last catalog's.
		layout, conf, laterConf string
		// expected is the description, or with expectedYAML part of the error.
		expected, expectedYAML string
	}{
		"renames":         {history: []string{standard, "a b c d"}, expected: "topic: outbox.event.{b}, key: c, value: d, id: a"},
		"older layout":    {history: []string{standard, "a b c d"}, layout: standard, expected: unchanged},
		"unseen name":     {history: []string{standard, "id aggregate_type c payload"}, layout: "id aggregate_type b payload", expected: "key: b,"},
		"swap":            {history: []string{standard, "id aggregate_id aggregate_type payload"}, expected: "{aggregate_id}, key: aggregate_type,"},
		"unseen swap":     {history: []string{standard}, layout: "id aggregate_id aggregate_type payload", expected: "{aggregate_id}, key: aggregate_type,"},
		"added":           {history: []string{standard, standard + " event_id topic partition_key"}, expected: unchanged},
		"added to none":   {history: []string{"id payload", "id payload aggregate_type aggregate_id"}, expected: "topic: outbox.events, key: none"},
		"header renamed":  {history: []string{standard, standard + " traceparent", standard + " trace"}, expected: "traceparent: trace"},
		"header dropped":  {history: []string{standard + " type", standard + " -"}, expected: unchanged},
		"time stays":      {history: []string{standard + " created_at", standard + " created_at occurred_at"}, expected: "occurred_at: created_at"},
		"renamed to type": {history: []string{standard, "id type aggregate_id payload"}, expected: "topic: outbox.event.{type}, key: aggregate_id, value: payload, id: id"},
		"rename and drop": {
			history: []string{"id note aggregate_id payload", "id - c payload extra"}, layout: "id b payload extra", expected: "key: b,",
		},
		"dropped and added": {history: []string{standard, "id aggregate_type - payload aggregate_id", "id aggregate_type - payload c"}, expected: "key: c,"},
		"before replacement": {
			history: []string{standard, "id aggregate_type - payload aggregate_id"}, layout: standard + " replacement", expected: unchanged,
		},
		"older than the pin": {history: []string{standard + " event_id"}, layout: standard, expected: unchanged},
		"replaced table":     {history: []string{standard, "id aggregate_type c payload", "+payload c topic id aggregate_type"}, expected: "{aggregate_type}, key: c,"},
		"restored table":     {history: []string{"id - aggregate_id payload", "id aggregate_id payload extra"}, expected: "key: aggregate_id, value: payload"},
		"unused is dropped":  {history: []string{standard + " topic", "id - aggregate_id payload topic"}, expected: "topic: {topic},"},
		"configured names": {
			history: []string{"id payload region customer tenant", "id payload a b c"}, conf: "{topic: 'x.{region}', columns: {key: [customer, id]}, headers: {t: tenant}}",
			expected: "topic: x.{a}, key: b or id, value: payload, id: id, t: c",
		},
		"config changes it": {history: []string{standard, standard + " event_id"}, laterConf: "columns: {id: event_id}", expected: "id: event_id"},
		"config has the new name": {
			history: []string{standard, "id aggregate_type c payload"}, laterConf: "columns: {key: c}", layout: standard, expected: unchanged,
		},
		"key dropped":     {history: []string{standard, "id aggregate_type - payload"}, expected: "was dropped", expectedYAML: "key: []"},
		"key generated":   {history: []string{standard, "id aggregate_type *aggregate_id payload"}, expected: "no longer published", expectedYAML: "key: []"},
		"one key dropped": {history: []string{standard + " key", standard + " -"}, expected: "was dropped", expectedYAML: `key: ["key", "aggregate_id"]`},
		"name is reused": {
			history: []string{standard, "old aggregate_type aggregate_id payload id"}, expected: "a new column has its name", expectedYAML: `id: ["id"]`,
		},
		"dropped after a swap": {
			history: []string{standard + " note", "id aggregate_type - payload aggregate_id"}, expected: "another column was renamed", expectedYAML: `key: ["aggregate_id"]`,
		},
		"ambiguous": {
			history: []string{"id payload note aggregate_id", "id payload - c"}, layout: "id payload b", expected: "does not prove", expectedYAML: `key: ["aggregate_id", "b"]`,
		},
		"replacement lacks the key": {history: []string{standard, "+id aggregate_type c payload"}, expected: "was dropped", expectedYAML: "key: []"},
	} {
		t.Run(name, func(t *testing.T) {
			var pin *PinnedMapping
			var catalog Catalog
			conf, oid := parseMapping(t, c.conf), uint32(1)
			for _, attributes := range c.history {
				attributes, isReplacement := strings.CutPrefix(attributes, "+")
				if isReplacement {
					oid++
				}
				catalog = parseCatalog(oid, attributes)
				pin = storeAndLoad(t, pin.Update(catalog, conf))
			}
			if c.laterConf != "" {
				conf = parseMapping(t, c.laterConf)
			}
			pin = pin.Update(catalog, conf)
			if first, second := storeAndLoad(t, pin), storeAndLoad(t, pin.Update(catalog, conf)); fmt.Sprint(first) != fmt.Sprint(second) {
				t.Errorf("a second Update changed the pin from %v to %v", first, second)
			}
			rel := catalog.Relation
			if c.layout != "" {
				rel = parseCatalog(oid, c.layout).Relation
			}
			mapping, err := bindPinned(t, conf, pin, rel)
			if c.expectedYAML == "" {
				if err != nil {
					t.Fatal(err)
				}
				isComplete := strings.HasPrefix(c.expected, "topic: ") && strings.Contains(c.expected, " id: ")
				if got := mapping.Describe(); !strings.Contains(got, c.expected) || isComplete && got != c.expected {
					t.Fatalf("mapping is %q, expected %q", got, c.expected)
				}
				return
			}
			remedy := fault.RemedyOf(err)
			if fault.KindOf(err) != fault.Usage || !strings.Contains(err.Error(), c.expected) || !strings.Contains(remedy, c.expectedYAML) {
				t.Fatalf("error is %v with remedy %q, expected %q and %q", err, remedy, c.expected, c.expectedYAML)
			}
			_, pasted, _ := strings.Cut(remedy, "\nmapping:\n")
			conf = parseMapping(t, pasted)
			for _, layout := range []*decoder.Relation{rel, catalog.Relation} {
				if _, err := bindPinned(t, conf, pin.Update(catalog, conf), layout); err != nil {
					t.Fatalf("with the printed YAML: %v", err)
				}
			}
		})
	}
}

func TestAutomaticPinOutlastsAnotherConfig(t *testing.T) {
	renamed := parseCatalog(1, "id payload customer")
	pin := (*PinnedMapping)(nil).Update(parseCatalog(1, "id payload aggregate_id"), config.Mapping{})
	pin = pin.Update(renamed, parseMapping(t, "columns: {key: id}")).Update(renamed, config.Mapping{})
	if keys := HintsFor(renamed.Relation, config.Mapping{}, pin).Keys; len(keys) != 1 || keys[0].Name != "customer" {
		t.Fatalf("keys are %v, expected customer", keys)
	}
}

func TestHintsFollowRenames(t *testing.T) {
	parseTyped := func(attributes string) Catalog {
		catalog := parseCatalog(1, attributes)
		catalog.Relation.Columns[1].Type, catalog.Relation.Columns[6].Type = pgtype.Int8OID, pgtype.Int8OID
		return catalog
	}
	renamed := parseTyped("a b c d e f g")
	pin := (*PinnedMapping)(nil).Update(parseTyped("event_id id payload created_at key aggregate_id seq"), config.Mapping{})
	h := HintsFor(renamed.Relation, config.Mapping{}, pin.Update(renamed, config.Mapping{}))
	got := []string{h.ID.Name, h.Serial.Name, h.Payload.Name, h.Time.Name, h.Keys[0].Name, h.Aggregate.Name, h.Sequence.Name}
	if expected := strings.Fields("a b c d e f g"); !slices.Equal(got, expected) {
		t.Fatalf("hints are %v, expected %v", got, expected)
	}
}

func TestLayoutFromAnInvisibleTransactionIsNotSeen(t *testing.T) {
	pin := (*PinnedMapping)(nil).Update(parseCatalog(1, "id payload key"), config.Mapping{}).Update(parseCatalog(1, "id body key"), config.Mapping{})
	for layout, expected := range map[string]bool{
		"id payload key": true, "id body key": true, "id body": true, "id body added": false, "id body key added": false, "id key": false,
	} {
		if got := pin.HasSeenLayout(parseCatalog(1, layout).Relation); got != expected {
			t.Errorf("HasSeenLayout(%s) is %t, expected %t", layout, got, expected)
		}
	}
}

func TestGeneratedColumnThatTheMappingWouldUseIsRefused(t *testing.T) {
	for _, c := range []struct{ attributes, conf, expected, expectedYAML string }{
		{attributes: "id payload *aggregate_id", expected: `key column "aggregate_id"`, expectedYAML: "key: []"},
		{attributes: "id payload *key aggregate_id", expected: `key column "key"`, expectedYAML: `key: ["aggregate_id"]`},
		{attributes: "id payload *event_id", expected: `id column "event_id"`, expectedYAML: `id: ["id"]`},
		{attributes: "id payload *region", conf: "topic: '{region}'", expected: `mapping.topic column "region"`},
		{attributes: "id payload *aggregate_id", conf: "columns: {key: []}"},
		{attributes: "event_id payload *id topic *aggregate_type *unrelated"},
	} {
		err := parseCatalog(1, c.attributes).CheckGenerated(parseMapping(t, c.conf))
		if (err == nil) != (c.expected == "") || err != nil && (!strings.Contains(err.Error(), c.expected) || !strings.Contains(fault.RemedyOf(err), c.expectedYAML)) {
			t.Errorf("%s: error is %v, expected %q and %q", c.attributes, err, c.expected, c.expectedYAML)
		}
	}
}

func TestGeneratedColumnIsReportedWhileThePinExcludesIt(t *testing.T) {
	for _, c := range []struct{ attributes, expectedYAML, expectedMapping string }{
		{"id payload *aggregate_id", `key: ["aggregate_id"]  # or []`, "key: aggregate_id,"},
		{"id payload *key aggregate_id", `key: ["key", "aggregate_id"]  # or ["aggregate_id"]`, "key: key or aggregate_id,"},
		{"id payload *aggregate_type", `aggregate_type: ["aggregate_type"]`, "{aggregate_type}"},
		{"id payload *topic aggregate_type", `topic: ["topic"]`, "topic: {topic}"},
		{"id payload *event_id", `id: ["event_id", "id"]  # or ["id"]`, "id: event_id"},
		{attributes: "event_id payload *id topic *aggregate_type *event_type *unrelated"},
	} {
		var pin *PinnedMapping
		var err error
		published := parseCatalog(1, strings.ReplaceAll(c.attributes, "*", ""))
		for _, catalog := range []Catalog{parseCatalog(1, c.attributes), published} {
			pin = storeAndLoad(t, pin).Update(catalog, config.Mapping{})
			err = catalog.CheckPinnedGenerated(config.Mapping{}, pin)
			if c.expectedYAML != "" && !strings.Contains(fault.RemedyOf(err), c.expectedYAML) {
				t.Fatalf("%s: error is %v with remedy %q, expected %q", c.attributes, err, fault.RemedyOf(err), c.expectedYAML)
			}
		}
		_, pasted, _ := strings.Cut(fault.RemedyOf(err), "\nmapping:\n")
		if (err == nil) != (c.expectedYAML == "") {
			t.Fatalf("%s: error is %v, expected remedy %q", c.attributes, err, c.expectedYAML)
		} else if err == nil {
			continue
		}
		conf := parseMapping(t, pasted)
		pin = pin.Update(published, conf)
		if err := published.CheckPinnedGenerated(conf, pin); err != nil {
			t.Errorf("%s: with the printed YAML: %v", c.attributes, err)
		}
		mapping, err := bindPinned(t, conf, pin, published.Relation)
		if err != nil {
			t.Fatal(err)
		}
		if description := mapping.Describe(); !strings.Contains(description, c.expectedMapping) {
			t.Errorf("%s: mapping is %q, expected %q", c.attributes, description, c.expectedMapping)
		}
	}
}
