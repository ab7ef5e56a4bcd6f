package debezium

import (
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/debezium/connect"
	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/record"
)

var outbox = &decoder.Relation{OID: 1, Schema: "public", Name: "outbox", Columns: []decoder.Column{
	{Name: "id", Type: pgtype.UUIDOID}, {Name: "aggregatetype", Type: pgtype.TextOID}, {Name: "aggregateid", Type: pgtype.TextOID},
	{Name: "payload", Type: pgtype.JSONBOID}, {Name: "at", Type: pgtype.TimestamptzOID, Modifier: -1},
}}

const order = `{"id": 918273, "note": null, "lines": [{"sku": "A-1001", "price": 19.99, "quantity": 2}, ` +
	`{"sku": "B-2002", "price": 5.50, "quantity": 1}], "status": "CREATED", "customer": {"id": 3000000000, ` +
	`"name": "Ada Lovelace", "email": "ada@example.com"}, "createdAt": "2024-01-02T03:04:05Z", "total": 45.48}`

func row(route, payload string) *decoder.Envelope {
	return &decoder.Envelope{Relation: outbox, Values: [][]byte{
		[]byte("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"), []byte(route), []byte("42"), []byte(payload), []byte("2024-01-02 03:04:05.12+00"),
	}}
}

func options(value connect.Converter, expansion *connect.Expansion, placements ...Placement) Options {
	topic, _ := NewRename("(.*)", "outbox.event.$1")
	return Options{
		TopicPrefix: "shop", ContextHeaders: true, RunIDHeader: true, Key: connect.Converter{Format: connect.ToString}, Value: value,
		Router: Router{ID: "id", Key: "aggregateid", Payload: "payload", Route: "aggregatetype",
			Topic: topic, Expansion: expansion, Placements: placements},
	}
}

func bind(t testing.TB, opts Options) record.Mapping {
	t.Helper()
	b, err := NewBuilder(opts, nil)
	if err != nil {
		t.Fatal(err)
	}
	m, err := b.bindTable(outbox, make([]facts, len(outbox.Columns)), "shop.public.outbox")
	if err != nil {
		t.Fatal(err)
	}
	return m
}

var (
	withSchemas = connect.Converter{Format: connect.JSON, Schemas: true}
	shapes      = map[string]Options{
		"string":                options(connect.Converter{Format: connect.ToString}, nil),
		"json with schemas":     options(withSchemas, nil),
		"expanded":              options(connect.Converter{Format: connect.JSON}, &connect.Expansion{}),
		"expanded with schemas": options(withSchemas, &connect.Expansion{}),
		"expanded in envelope":  options(withSchemas, &connect.Expansion{}, Placement{"at", InEnvelope, "at"}),
	}
)

func BenchmarkBuild(b *testing.B) {
	for name, opts := range shapes {
		b.Run(name, func(b *testing.B) {
			m, env, event := bind(b, opts), row("Order", order), new(record.Event)
			b.SetBytes(int64(len(order)))
			b.ReportAllocs()
			for b.Loop() {
				if err := m.Build(env, event); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func TestBuildAllocatesNothing(t *testing.T) {
	for name, opts := range shapes {
		m, env, event := bind(t, opts), row("Order", order), new(record.Event)
		if n := testing.AllocsPerRun(200, func() { _ = m.Build(env, event) }); n > 0 {
			t.Errorf("%s: %v allocations a row", name, n)
		}
	}
}

func TestARefusedRowKeepsItsNameAndHidesItsPayload(t *testing.T) {
	m := bind(t, shapes["expanded in envelope"])
	for route, topic := range map[string]string{"Order": "outbox.event.Order", "not legal": ""} {
		var event record.Event
		env := row(route, `{"a": "secret"}`)
		env.Values[4] = []byte("secret")
		err := m.Build(env, &event)
		if err == nil || strings.Contains(err.Error(), "secret") || event.Topic != topic || string(event.Key) != "42" || len(event.ID) != 36 {
			t.Errorf("%s: got %v with topic %q, key %q and id %q", route, err, event.Topic, event.Key, event.ID)
		}
	}
}

func TestATableOutsideThePredicateIsAUsageFault(t *testing.T) {
	opts := shapes["string"]
	opts.Router.Confined.Include, _ = Whole(`shop\.public\.other`)
	b, _ := NewBuilder(opts, nil)
	if _, err := b.Bind(t.Context(), outbox); fault.KindOf(err) != fault.Usage {
		t.Errorf("got %v", err)
	}
}

func FuzzRename(f *testing.F) {
	f.Add(`(?<a>.+?)(x)?`, `${a}\$$21`, "order")
	f.Add(`a)(b`, `$`, "")
	f.Fuzz(func(_ *testing.T, pattern, replacement, name string) {
		if r, err := NewRename(pattern, replacement); err == nil {
			r.apply([]byte(name))
		}
	})
}

func FuzzColumns(f *testing.F) {
	for _, seed := range []string{"2024-01-02 03:04:05.678+00", "0044-03-15 BC", "-0.00000010", `\x00`, "NaN", "'it''s'::text"} {
		f.Add(seed, int32(10<<16+8+4))
	}
	f.Fuzz(func(t *testing.T, text string, modifier int32) {
		if want, err := time.Parse("2006-01-02 15:04:05.999999999", text); err == nil && want.Format(time.DateTime) == text {
			if got, err := parseTime([]byte(text)); err != nil || !got.Equal(want) {
				t.Fatalf("got %v and %v", got, err)
			}
		}
		for oid := range standIns {
			col, err := newColumn(decoder.Column{Type: oid, Modifier: modifier}, facts{Default: text}, TypeModes{})
			if err != nil {
				continue
			}
			if v, err := col.read(new(connect.Arena), []byte(text)); err == nil {
				_, _ = withSchemas.Convert(new([]byte), connect.Datum{Schema: &col.schema, Value: v})
			}
		}
	})
}
