package rig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// Read returns all that the topics hold now, each partition's records in order.
// A missing topic is empty, and reading does not create it.
func (c *KafkaClient) Read(t T, topics ...string) []*kgo.Record {
	t.Helper()
	return c.WaitRecords(t, 0, topics...)
}

// Scan is Read for more records than should be kept in memory.
func (c *KafkaClient) Scan(t T, visit func(*kgo.Record), topics ...string) {
	t.Helper()
	c.scan(t, cursor{}, visit, topics)
}

// Count returns how many offsets the topics have used, without reading them.
func (c *KafkaClient) Count(t T, topics ...string) int64 {
	t.Helper()
	var count int64
	for _, end := range c.ends(t, topics) {
		count += end
	}
	return count
}

// WaitRecords is Read, once the topics hold at least n records.
func (c *KafkaClient) WaitRecords(t T, n int, topics ...string) []*kgo.Record {
	t.Helper()
	var records []*kgo.Record
	read := cursor{}
	if !poll(Patience, func() bool {
		c.scan(t, read, func(r *kgo.Record) { records = append(records, r) }, topics)
		return len(records) >= n
	}) {
		t.Fatalf("waited %s for %d records in %v, and found %d", Patience, n, topics, len(records))
	}
	return records
}

// WaitIDs is Read, once every one of ids has appeared in an id header.
func (c *KafkaClient) WaitIDs(t T, ids []string, topics ...string) []*kgo.Record {
	t.Helper()
	missing := make(map[string]struct{}, len(ids))
	for _, id := range ids {
		missing[id] = struct{}{}
	}
	var records []*kgo.Record
	read := cursor{}
	if !poll(Patience, func() bool {
		c.scan(t, read, func(r *kgo.Record) {
			records = append(records, r)
			delete(missing, Header(r, "id"))
		}, topics)
		return len(missing) == 0
	}) {
		t.Fatalf("after %s, %d of %d events are missing from %v, among them %v",
			Patience, len(missing), len(ids), topics, slices.Sorted(maps.Keys(missing))[:min(5, len(missing))])
	}
	return records
}

type topicPartition struct {
	topic     string
	partition int32
}

// cursor holds an offset for each partition.
type cursor map[topicPartition]int64

// ends returns where the committed records of each non-empty partition end.
func (c *KafkaClient) ends(t T, topics []string) cursor {
	t.Helper()
	if len(topics) == 0 {
		t.Fatalf("name at least one topic to read")
	}
	ends := cursor{}
	retry(t, "list end offsets", func(ctx context.Context) error {
		listed, err := c.Admin.ListCommittedOffsets(ctx, topics...)
		listed.Each(func(o kadm.ListedOffset) {
			missingTopic := o.Partition < 0 && errors.Is(o.Err, kerr.UnknownTopicOrPartition)
			if !missingTopic {
				err = cmp.Or(err, o.Err)
			}
			if o.Offset > 0 {
				ends[topicPartition{o.Topic, o.Partition}] = o.Offset
			}
		})
		return err
	})
	return ends
}

// slowestRead is the records a second that a scan is allowed on top of Patience.
const slowestRead = 10_000

// scan visits the records from read to the present end, and advances read.
func (c *KafkaClient) scan(t T, read cursor, visit func(*kgo.Record), topics []string) {
	t.Helper()
	unread := c.ends(t, topics)
	maps.DeleteFunc(unread, func(tp topicPartition, end int64) bool { return read[tp] >= end })
	if len(unread) == 0 {
		return
	}
	starts := map[string]map[int32]kgo.Offset{}
	for tp := range unread {
		if starts[tp.topic] == nil {
			starts[tp.topic] = map[int32]kgo.Offset{}
		}
		starts[tp.topic][tp.partition] = kgo.NewOffset().At(read[tp])
	}
	// A partition can end in a transaction marker, so markers must be seen too.
	consumer, err := kgo.NewClient(append(c.opts, kgo.ConsumePartitions(starts),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords())...)
	must(t, "create a Kafka consumer", err)
	defer consumer.Close()

	// The deadline grows only with the records that were there at the start, so that a
	// topic that keeps growing cannot prolong the wait for a partition that is stuck.
	var backlog int64
	for tp, end := range unread {
		backlog += end - read[tp]
	}
	limit := Patience + time.Duration(backlog)*time.Second/slowestRead
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	for len(unread) > 0 {
		fetches := consumer.PollFetches(ctx)
		if ctx.Err() != nil {
			t.Fatalf("after %s, these ends are still not reached: %.500s", limit, fmt.Sprint(unread))
		}
		must(t, "read from Kafka", fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) {
			tp := topicPartition{r.Topic, r.Partition}
			read[tp] = r.Offset + 1
			if read[tp] >= unread[tp] {
				delete(unread, tp)
			}
			if !r.Attrs.IsControl() {
				visit(r)
			}
		})
	}
}

// Header returns the last value of a record's header, or "" if it has none.
func Header(r *kgo.Record, name string) string {
	for _, h := range slices.Backward(r.Headers) {
		if h.Key == name {
			return string(h.Value)
		}
	}
	return ""
}

// Headers returns all of a record's headers.
func Headers(r *kgo.Record) map[string]string {
	headers := make(map[string]string, len(r.Headers))
	for _, h := range r.Headers {
		headers[h.Key] = string(h.Value)
	}
	return headers
}

// IDs returns the id header of each record.
func IDs(records []*kgo.Record) []string {
	ids := make([]string, len(records))
	for i, r := range records {
		ids[i] = Header(r, "id")
	}
	return ids
}

// JavaPartition is the partition that Kafka's Java producer picks for a key.
func JavaPartition(key string, partitions int) int32 {
	return int32(kgo.StickyKeyPartitioner(nil).ForTopic("").Partition(&kgo.Record{Key: []byte(key)}, partitions))
}
