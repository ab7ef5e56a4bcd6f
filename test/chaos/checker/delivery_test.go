package checker

import (
	"strconv"
	"testing"
)

func TestClassifyMissingEvent(t *testing.T) {
	for name, test := range map[string]struct {
		event               MissingEvent
		withoutGap, withGap Outcome
	}{
		"never read, in the table":                          {MissingEvent{InTable: true}, Unreported, Recoverable},
		"never read, removed":                               {MissingEvent{}, Lost, Lost},
		"never read, removed in a gap":                      {MissingEvent{WasRecoverable: true}, Lost, Lost},
		"still missing after a remedy":                      {MissingEvent{InTable: true, WasRecoverable: true}, Unreported, Recoverable},
		"topic deleted, in the table":                       {MissingEvent{InTable: true, ReadBeforeDeletion: true}, Unreported, Recoverable},
		"topic deleted, removed":                            {MissingEvent{ReadBeforeDeletion: true}, Unreported, Expired},
		"topic deleted, removed after the gap was reported": {MissingEvent{ReadBeforeDeletion: true, WasRecoverable: true}, Lost, Lost},
	} {
		if actual := test.event.Classify(false); actual != test.withoutGap {
			t.Errorf("%s, without a gap: outcome %d, expected %d", name, actual, test.withoutGap)
		}
		if actual := test.event.Classify(true); actual != test.withGap {
			t.Errorf("%s, with a gap: outcome %d, expected %d", name, actual, test.withGap)
		}
	}
}

func TestDeliveryAuditTracksDeletedTopic(t *testing.T) {
	audit := NewDeliveryAudit()
	topicByID := map[int64]string{1: "deleted", 2: "deleted", 3: "deleted", 4: "retained", 5: "retained"}
	addRecords := func(ids ...int64) {
		for _, id := range ids {
			audit.AddRecord(Record{ID: strconv.FormatInt(id, 10), Topic: topicByID[id]})
		}
	}
	type counts struct{ unreported, recoverable, lost, expired int }
	assertCounts := func(step string, tableIDs []int64, gapReported bool, expected counts) {
		t.Helper()
		e := audit.Evaluate(tableIDs, gapReported)
		if actual := (counts{e.Unreported.Count, e.Recoverable.Count, e.Lost.Count, audit.ExpiredCount()}); actual != expected {
			t.Fatalf("%s: %+v, expected %+v", step, actual, expected)
		}
	}

	addRecords(4) // a record can be read before its ledger entry
	for id := range int64(5) {
		audit.AddEvent(Event{ID: id + 1, Topic: topicByID[id+1]})
	}
	addRecords(3, 2, 1)
	assertCounts("event 5 in flight", []int64{2, 3, 5}, false, counts{unreported: 1})
	assertCounts("event 5 removed before delivery", []int64{2, 3}, false, counts{lost: 1})
	addRecords(5)
	assertCounts("all delivered", []int64{2, 3}, false, counts{})

	audit.DeleteTopic("deleted")
	assertCounts("deletion not reported", []int64{2, 3}, false, counts{unreported: 3})
	assertCounts("deletion reported", []int64{2, 3}, true, counts{recoverable: 2, expired: 1})
	addRecords(2)
	assertCounts("remedy omitted event 3", []int64{3}, false, counts{unreported: 1, expired: 1})
	assertCounts("event 3 removed", nil, true, counts{lost: 1, expired: 1})
	addRecords(3)
	assertCounts("all resent", nil, false, counts{expired: 1})

	if tally := audit.Tally(); tally.Err() != nil || tally.Duplicates != 2 {
		t.Errorf("expected 2 duplicates and no violation:\n%s", tally)
	}
	audit.AddRecord(Record{ID: "4", Topic: "retained", Digest: 1})
	audit.AddRecord(Record{ID: "6", Topic: "retained"})
	if tally := audit.Tally(); tally.Altered.Count != 1 || tally.Invented.Count != 1 {
		t.Errorf("expected 1 altered and 1 invented record:\n%s", tally)
	}
}

func TestDeliveryAuditAcceptsEventAfterTopicDeletion(t *testing.T) {
	audit := NewDeliveryAudit()
	audit.AddRecord(Record{ID: "1", Topic: "deleted"})
	audit.DeleteTopic("deleted")
	audit.AddEvent(Event{ID: 1, Topic: "deleted"})
	audit.AddEvent(Event{ID: 2, Topic: "deleted"})
	if lost := audit.Evaluate(nil, true).Lost; lost.Count != 1 || audit.ExpiredCount() != 1 {
		t.Errorf("lost %q and %d expired; expected event 1 expired and event 2 lost", lost.Examples, audit.ExpiredCount())
	}
}
