package compare

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/walpost/walpost/internal/debezium"
	"github.com/walpost/walpost/sink"
)

// Difference is one part of an event's record, as each side has it. Its text is not yet escaped.
type Difference struct {
	ID, Part, Debezium, Walpost string
	// Topic and Partition hold Debezium's record. Topic is empty if it sent none.
	Topic     string
	Partition int32
}

// differ returns the first part that differs, or nil. It skips what Debezium cannot
// repeat: its run id, a default timestamp, and the partition of a record without a key.
func differ(ours, theirs *sink.Record, topic sink.TopicInfo) *Difference {
	if ours.Topic != theirs.Topic {
		return &Difference{Part: "topic", Debezium: theirs.Topic, Walpost: ours.Topic}
	}
	// The key comes before the partition, which it decides.
	if d := differBytes("key", theirs.Key, ours.Key); d != nil {
		return d
	}
	anywhere := ours.Key == nil && ours.Partition == sink.ByKey
	if partition := topic.PartitionOf(ours); partition != theirs.Partition && !anywhere {
		return &Difference{Part: "partition", Debezium: fmt.Sprint(theirs.Partition), Walpost: fmt.Sprint(partition)}
	}
	if d := differBytes("value", theirs.Value, ours.Value); d != nil {
		return d
	}
	if want, got := names(theirs.Headers), names(ours.Headers); !slices.Equal(want, got) {
		return &Difference{Part: "header names", Debezium: strings.Join(want, ", "), Walpost: strings.Join(got, ", ")}
	}
	for i, h := range ours.Headers {
		if d := differBytes("header "+string(h.Key), theirs.Headers[i].Value, h.Value); d != nil && string(h.Key) != debezium.RunIDHeader {
			return d
		}
	}
	if want, got := theirs.Timestamp.UnixMilli(), ours.Timestamp.UnixMilli(); !ours.Timestamp.IsZero() && want != got {
		return &Difference{Part: "timestamp", Debezium: strconv.FormatInt(want, 10), Walpost: strconv.FormatInt(got, 10)}
	}
	return nil
}

func names(headers []sink.Header) (list []string) {
	for _, h := range headers {
		list = append(list, string(h.Key))
	}
	return list
}

// differBytes shows both texts around the first byte that differs.
func differBytes(part string, theirs, ours []byte) *Difference {
	if bytes.Equal(theirs, ours) && (theirs == nil) == (ours == nil) {
		return nil
	}
	at := 0
	for at < min(len(theirs), len(ours)) && theirs[at] == ours[at] {
		at++
	}
	around := func(text []byte) string {
		from, to := max(at-60, 0), min(at+100, len(text))
		excerpt := string(text[from:to])
		switch {
		case text == nil:
			return "(null)"
		case len(text) == 0:
			return "(empty)"
		case from > 0:
			excerpt = "..." + excerpt
		}
		if to < len(text) {
			excerpt += "..."
		}
		return excerpt
	}
	return &Difference{Part: fmt.Sprintf("%s, from byte %d", part, at), Debezium: around(theirs), Walpost: around(ours)}
}
