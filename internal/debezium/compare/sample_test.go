package compare

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/walpost/walpost/internal/debezium"
	"github.com/walpost/walpost/internal/record"
	"github.com/walpost/walpost/sink"
)

func event(id, value string) *record.Event {
	return &record.Event{ID: []byte(id), Record: sink.Record{
		Topic: "orders", Partition: sink.ByKey, Key: []byte("k"), Value: []byte(value), Timestamp: time.UnixMilli(5),
		Headers: []sink.Header{{Key: []byte("id"), Value: []byte(id)}, {Key: []byte(debezium.RunIDHeader), Value: []byte("ours")}},
	}}
}

var topic = sink.TopicInfo{Partitions: 3}

func sent(e *record.Event) *sink.Record {
	e.Partition, e.Headers[1].Value = topic.PartitionOf(&e.Record), []byte("theirs")
	return &e.Record
}

func TestEachPartIsCompared(t *testing.T) {
	for part, change := range map[string]func(*sink.Record){
		"topic":        func(s *sink.Record) { s.Topic = "other" },
		"partition":    func(s *sink.Record) { s.Partition = (s.Partition + 1) % 3 },
		"key":          func(s *sink.Record) { s.Key = []byte(`"k"`) },
		"value":        func(s *sink.Record) { s.Value = nil },
		"header names": func(s *sink.Record) { s.Headers = s.Headers[:1] },
		"header id":    func(s *sink.Record) { s.Headers[0].Value = []byte(`{"schema":{},"payload":"1"}`) },
		"timestamp":    func(s *sink.Record) { s.Timestamp = time.UnixMilli(6) },
		"presence":     func(s *sink.Record) { s.Headers = nil },
	} {
		s, theirs := NewSample(), sent(event("1", ""))
		s.Add(event("0", ""), nil)
		s.Add(event("1", ""), nil)
		change(theirs)
		s.See(theirs, topic)
		s.See(sent(event("0", "")), topic)
		if r := s.Result(); r.Equal != 1 || r.First == nil || r.First.ID != "1" || !strings.HasPrefix(r.First.Part, part) {
			t.Errorf("%s: got %+v, first %+v", part, r, r.First)
		}
	}
}

func TestRepeatedIDsAndRefusedRows(t *testing.T) {
	s := NewSample()
	s.Add(event("same", "a"), nil)
	s.Add(event("same", "b"), nil)
	s.Add(event("bad", ""), errors.New("no route"))
	for _, value := range []string{"b", "a", "a"} {
		s.See(sent(event("same", value)), topic)
	}
	if r := s.Result(); r != (Result{Equal: 2, Refused: 1, First: r.First}) || r.First.ID != "bad" || s.Waiting() {
		t.Errorf("got %+v", r)
	}
	s.See(sent(event("bad", "")), topic)
	if r := s.Result(); r.Different != 1 || !strings.Contains(r.First.Walpost, "no route") {
		t.Errorf("got %+v", r)
	}
}
