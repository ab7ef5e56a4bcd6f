package record

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/sink"
)

// envelope makes a row from "column=value" pairs; a bare column is NULL.
func envelope(pairs ...string) *decoder.Envelope {
	env := &decoder.Envelope{Relation: &decoder.Relation{OID: 1, Schema: "public", Name: "outbox"}, CommitTime: time.Unix(0, 0)}
	for _, pair := range pairs {
		name, value, set := strings.Cut(pair, "=")
		env.Relation.Columns = append(env.Relation.Columns, decoder.Column{Name: name, Type: pgtype.TextOID})
		if env.Values = append(env.Values, nil); set {
			env.Values[len(env.Values)-1] = []byte(value)
		}
	}
	return env
}

func bind(t testing.TB, conf Standard, rel *decoder.Relation) Mapping {
	t.Helper()
	mapping, err := conf.Bind(t.Context(), rel)
	if err != nil {
		t.Fatal(err)
	}
	return mapping
}

func TestPartsComeFromTheFirstColumnThatExists(t *testing.T) {
	for want, env := range map[string]*decoder.Envelope{
		"e outbox.events []":       envelope("id=1", "EventId=e", "payload"),
		"1 verbatim []":            envelope("id=1", "payload", "aggregate_type=a", "destination=verbatim"),
		"1 outbox.event.a [107]":   envelope("id=1", "payload", "AggregateType=a", "aggregateid=z", "partition_key", "key=k"),
		"1 outbox.event.a.b [122]": envelope("id=1", "payload", "aggregatetype=a.b", "aggregate_id=z"),
	} {
		var event Event
		err := bind(t, Standard{}, env.Relation).Build(env, &event)
		if got := fmt.Sprintf("%s %s %d", event.ID, event.Topic, event.Key); got != want || err != nil {
			t.Errorf("got %s, %v; want %s", got, err, want)
		}
	}
}

func TestAmbiguousColumnIsRefused(t *testing.T) {
	_, err := Standard{}.Bind(t.Context(), envelope("id", "payload", "aggregateid", "AggregateId").Relation)
	if err == nil || !strings.Contains(err.Error(), `"aggregateid" or "AggregateId"`) {
		t.Fatal(err)
	}
}

func TestTimes(t *testing.T) {
	for text, want := range map[string]string{
		"2024-03-01 10:00:00.25+00": "2024-03-01T10:00:00.25Z",
		"2024-03-01 10:00:00":       "2024-03-01T10:00:00Z",
		"2024-03-01 10:00:00.12345": "2024-03-01T10:00:00.12345Z",
		"2024-03-01 10:00:00-03":    "2024-03-01T13:00:00Z",
		"2024-03-01T10:00:00+05:30": "2024-03-01T04:30:00Z",
		"1709287200250":             "2024-03-01T10:00:00.25Z",
		"infinity":                  "", "0044-03-15 12:00:00+00 BC": "", "12024-03-01 10:00:00": "", "": "", "999999999999999999": "",
	} {
		at, _, ok := parseTime([]byte(text))
		if got := at.Format(time.RFC3339Nano); ok != (want != "") || ok && got != want {
			t.Errorf("%q gave %s, %t", text, got, ok)
		}
	}
}

func TestARowAllocatesNothing(t *testing.T) {
	env := envelope("id=1", "aggregate_type=a", "aggregate_id=k", "event_type=t", "payload={}", "headers", "created_at=2024-03-01 10:00:00.25+00")
	mapping := bind(t, Standard{}, env.Relation)
	var event Event
	if n := testing.AllocsPerRun(100, func() { _ = mapping.Build(env, &event) }); n != 0 {
		t.Fatalf("%v allocations", n)
	}
}

func TestMessageThatLacksAMemberFailsAloneAndKeepsItsLane(t *testing.T) {
	mapping := bind(t, Standard{Prefix: "p", Mapping: config.Mapping{Headers: map[string]string{"tenant": "tenant"}}}, decoder.Messages)
	for content, want := range map[string]string{
		`{"id": 1, "key": "k", "payload": null}`: "<nil>",
		`{"id": 1, "key": "k"}`:                  `the message has no member "payload"`,
		`{"payload": 1, "key": "k"}`:             `it has no id: "id" is NULL`,
	} {
		var event Event
		err := mapping.Build(&decoder.Envelope{Values: [][]byte{[]byte("p"), []byte(content)}}, &event)
		if fmt.Sprint(err) != want || event.Topic != "outbox.events" || string(event.Key) != "k" {
			t.Errorf("%s gave %v on %s/%s", content, err, event.Topic, event.Key)
		}
	}
}

// FuzzMessage reaches the JSON, header, topic and time readers, and wants only records that Kafka can take.
func FuzzMessage(f *testing.F) {
	f.Add(`{"id": "1", "topic": "t", "payload": {"a": 1}, "headers": {"": null, "id": 2}, "created_at": "2024-03-01 10:00:00+00", "at": 1}`)
	f.Fuzz(func(t *testing.T, content string) {
		conf := Standard{Prefix: "p", Mapping: config.Mapping{Columns: config.Columns{Timestamp: config.List{"at"}}}}
		var event Event
		if bind(t, conf, decoder.Messages).Build(&decoder.Envelope{Values: [][]byte{[]byte("p"), []byte(content)}}, &event) != nil {
			return
		}
		ids := 0
		for _, h := range event.Headers {
			if h.Key == nil {
				t.Fatal("a null header name")
			}
			if string(h.Key) == "id" {
				ids++
			}
		}
		if sink.CheckTopic(event.Topic) != nil || ids != 1 || !event.Timestamp.IsZero() && event.Timestamp.UnixNano() < 0 {
			t.Fatalf("built %+v", event)
		}
	})
}
