package checker

import (
	"strconv"
	"strings"
	"testing"
)

var left, right = Place{"orders", 0}, Place{"orders", 1}

// Ids do not follow commit order, as with concurrent writers.
var history = []Event{{30, left, 30}, {10, left, 10}, {40, right, 40}, {20, left, 20}, {5, right, 5}}

// faithful returns a true copy of each event named.
func faithful(ids ...int64) []Record {
	var records []Record
	for _, id := range ids {
		for _, event := range history {
			if event.ID == id {
				records = append(records, Record{ID: strconv.FormatInt(id, 10), Place: event.Place, Digest: event.Digest})
			}
		}
	}
	return records
}

func TestCountsEachKindOfViolation(t *testing.T) {
	type counts struct{ lost, invented, outOfOrder, misplaced, altered, duplicates int }
	allAnd := func(extra Record) []Record { return append(faithful(30, 10, 40, 20, 5), extra) }
	for name, test := range map[string]struct {
		read []Record
		want counts
	}{
		"commit order":                         {faithful(30, 10, 40, 20, 5), counts{}},
		"partitions read one after the other":  {faithful(40, 5, 30, 10, 20), counts{}},
		"a resend from an earlier position":    {faithful(30, 10, 30, 10, 20, 40, 5, 40), counts{duplicates: 3}},
		"nothing read":                         {nil, counts{lost: 5}},
		"the first event missing":              {faithful(10, 40, 20, 5), counts{lost: 1}},
		"the last event missing":               {faithful(30, 10, 40, 20), counts{lost: 1}},
		"a duplicate in place of an event":     {faithful(30, 30, 40, 20, 5), counts{lost: 1, duplicates: 1}},
		"id order instead of commit order":     {faithful(5, 10, 20, 30, 40), counts{outOfOrder: 2}},
		"one event overtaking two":             {faithful(20, 30, 10, 40, 5), counts{outOfOrder: 2}},
		"a hole that a resend fills in":        {faithful(30, 20, 30, 10, 20, 40, 5), counts{outOfOrder: 1, duplicates: 2}},
		"an event that was rolled back":        {allAnd(Record{ID: "11", Place: left}), counts{invented: 1}},
		"a record without an id":               {allAnd(Record{Place: left}), counts{invented: 1}},
		"an event in another partition":        {append(faithful(30, 10, 40, 20), Record{ID: "5", Place: left, Digest: 5}), counts{misplaced: 1}},
		"a copy in another topic":              {allAnd(Record{ID: "5", Place: Place{"refunds", 1}, Digest: 5}), counts{misplaced: 1, duplicates: 1}},
		"an event with another's payload":      {append(faithful(30, 10, 40, 20), Record{ID: "5", Place: right, Digest: 40}), counts{altered: 1}},
		"a true event, then an altered resend": {allAnd(Record{ID: "5", Place: right, Digest: 6}), counts{altered: 1, duplicates: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			c := New(history)
			for _, r := range test.read {
				c.Observe(r)
			}
			tally := c.Tally()
			got := counts{tally.Lost.Count, tally.Invented.Count, tally.OutOfOrder.Count, tally.Misplaced.Count, tally.Altered.Count, tally.Duplicates}
			if got != test.want || tally.Committed != len(history) || tally.Read != len(test.read) {
				t.Errorf("want %+v, got:\n%s", test.want, tally)
			}
			if harmless := test.want == (counts{duplicates: test.want.duplicates}); harmless != (tally.Err() == nil) {
				t.Errorf("Err() = %v for %+v", tally.Err(), test.want)
			}
		})
	}
}

func TestErrNamesTheEvent(t *testing.T) {
	c := New(history)
	for _, r := range faithful(30, 10, 40, 5) {
		c.Observe(r)
	}
	if err := c.Tally().Err(); err == nil || !strings.Contains(err.Error(), "event 20 of orders/0") {
		t.Errorf("got %v, want the lost event named", err)
	}
}

func TestDigestTellsContentsApart(t *testing.T) {
	seen := map[Digest]bool{}
	for _, content := range [][2][]byte{
		{nil, []byte("ab")}, {{}, []byte("ab")}, {[]byte("a"), []byte("b")}, {[]byte("b"), []byte("a")}, {[]byte("ab"), nil},
	} {
		digest := DigestOf(content[0], content[1])
		if seen[digest] {
			t.Errorf("%q has the digest of another content", content)
		}
		seen[digest] = true
	}
}
