package main

import (
	"bytes"
	"fmt"
	"hash/crc64"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/walpost/walpost/test/rig"
)

// expectation says how records may differ from a plain drain's.
type expectation struct {
	// encoded values need only contain the event's padding, and encoded keys its key.
	encoded bool
	// unordered is for rows read from the table.
	unordered bool
}

var checksumTable = crc64.MakeTable(crc64.ISO)

// audit reads the topics back, and requires each event exactly once, whole, and in order
// on its partition. For encoded records it returns a checksum by which to compare contenders.
func (h *heat) audit(want expectation) (checksum uint64) {
	type partition struct {
		topic  string
		number int32
	}
	load, topics := h.db.workload, h.db.topicNames()
	same := bytes.Equal
	if want.encoded {
		same = bytes.Contains
	}
	seen, next, count := make([]bool, load.events), map[partition]int{}, 0
	var payload, pad []byte
	h.kafka().Scan(h.t, func(r *kgo.Record) {
		id := rig.Header(r, "id")
		number, err := strconv.ParseUint(id[max(0, len(id)-8):], 16, 31)
		n, on := int(number), partition{r.Topic, r.Partition}
		if err != nil || n >= load.events {
			h.t.Fatalf("Kafka holds an id that was never written: %q", id)
		}
		payload, pad = load.payload(payload[:0], n)
		value := payload
		if want.encoded {
			value = pad
			checksum += crc64.Checksum(fmt.Appendf(nil, "%d %s %s %s", r.Partition, id, r.Key, r.Value), checksumTable)
		}
		switch {
		case r.Topic != topics[n%load.topics] || !same(r.Key, []byte(strconv.Itoa(n%load.countKeys()))) || !same(r.Value, value) ||
			rig.Header(r, "type") != eventType || rig.Header(r, "occurred_at") == "":
			h.t.Fatalf("event %d arrived altered: topic %s, key %q, headers %q, value %.400q", n, r.Topic, r.Key, rig.Headers(r), r.Value)
		case seen[n]:
			h.t.Fatalf("event %d arrived twice", n)
		case n < next[on] && !want.unordered:
			h.t.Fatalf("event %d arrived after event %d", n, next[on]-1)
		}
		seen[n], next[on] = true, n+1
		count++
	}, topics...)
	if count != load.events {
		h.t.Fatalf("a consumer read %d of %d events", count, load.events)
	}
	return checksum
}
