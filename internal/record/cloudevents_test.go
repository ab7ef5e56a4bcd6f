package record

import (
	"fmt"
	"strings"
	"testing"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/config"
)

var withCloudEvents = Standard{Prefix: "p", Mapping: config.Mapping{CloudEvents: config.CloudEvents{Source: "/shop"}}}

// attributes lists the CloudEvents headers, or the error, of a row.
func attributes(t *testing.T, env *decoder.Envelope) string {
	var event Event
	if err := bind(t, withCloudEvents, env.Relation).Build(env, &event); err != nil {
		return err.Error()
	}
	var found []string
	for _, h := range event.Headers {
		if name := string(h.Key); strings.HasPrefix(name, "ce_") || name == "content-type" {
			found = append(found, fmt.Sprintf("%s=%s", h.Key, h.Value))
		}
	}
	return strings.Join(found, " ")
}

func TestCloudEventAttributes(t *testing.T) {
	const fixed = "ce_specversion=1.0 ce_id=1 ce_time=1970-01-01T00:00:00Z"
	for _, c := range []struct {
		env  *decoder.Envelope
		want string
	}{
		{envelope("id=1", "payload", "type=T", "key=\xff"), fixed + " ce_source=/shop ce_type=T"},
		{envelope("id=1", "payload=x", "type=T", `headers={"ce_id": "2", "ce_time": "", "ce_source": "/a", "ce_type": "U", "Content-Type": "text/plain"}`),
			"ce_source=/a ce_type=U " + fixed + " content-type=text/plain"},
		{envelope("id=1", "payload=x", "type"), "a CloudEvent needs a type, and this event has none; see mapping.columns.type"},
		{envelope("id=", "payload=x", "type=T"), "a CloudEvent needs an id, and this one is empty or not UTF-8"},
		{&decoder.Envelope{Relation: decoder.Messages, CommitTime: envelope().CommitTime,
			Values: [][]byte{[]byte("p"), []byte(`{"id": 1, "payload": {}, "type": "T", "key": "k", "traceparent": "t"}`)}},
			fixed + " ce_source=/shop ce_type=T ce_subject=k content-type=application/json ce_traceparent=t"},
	} {
		if got := attributes(t, c.env); got != c.want {
			t.Errorf("got  %s\nwant %s", got, c.want)
		}
	}
}

func TestTableWithoutATypeCannotMakeCloudEvents(t *testing.T) {
	if _, err := withCloudEvents.Bind(t.Context(), envelope("id", "payload").Relation); !strings.Contains(fmt.Sprint(err), "CloudEvents need a type") {
		t.Fatal(err)
	}
}

func TestTraceparentNeedsNoCloudEvents(t *testing.T) {
	named := Standard{Mapping: config.Mapping{Columns: config.Columns{Traceparent: config.List{"trace"}}}}
	for _, c := range []struct {
		conf Standard
		env  *decoder.Envelope
	}{
		{Standard{}, envelope("id=1", "payload", "trace_parent=wins", `headers={"traceparent": "loses"}`)},
		{Standard{}, envelope("id=1", "payload", "traceparent", `headers={"traceparent": "wins"}`)},
		{named, envelope("id=1", "payload", "traceparent=loses", "trace=wins")},
	} {
		var event Event
		err := bind(t, c.conf, c.env.Relation).Build(c.env, &event)
		if got := string(event.Header([]byte("traceparent"))); got != "wins" || len(event.Headers) != 4 || err != nil {
			t.Errorf("%s, %v", event.Headers, err)
		}
	}
}

func TestACloudEventAllocatesNothing(t *testing.T) {
	env := envelope("id=1", "key=k", "type=T", "payload={}", "traceparent=t")
	mapping := bind(t, withCloudEvents, env.Relation)
	var event Event
	if n := testing.AllocsPerRun(100, func() { _ = mapping.Build(env, &event) }); n != 0 || event.Header(headerCEID) == nil {
		t.Fatalf("%v allocations for %s", n, event.Headers)
	}
}
