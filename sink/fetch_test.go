package sink

import (
	"encoding/binary"
	"hash/crc32"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// encodeEmptyBatch returns a batch at offset whose only record compaction has removed.
func encodeEmptyBatch(offset int64) []byte {
	const lengthEnd, checksumStart, checksumEnd, headerBytes = 12, 17, 21, 61
	batch := (&kmsg.RecordBatch{FirstOffset: offset, Length: headerBytes - lengthEnd, Magic: 2, ProducerID: -1}).AppendTo(nil)
	binary.BigEndian.PutUint32(batch[checksumStart:], crc32.Checksum(batch[checksumEnd:], crc32.MakeTable(crc32.Castagnoli)))
	return batch
}

func TestReadBatchesPassesAResponseWithOnlyAnEmptyBatch(t *testing.T) {
	f := start(t, 1, nil)
	for index := range 2 {
		f.send(index, "a")
		f.sendAll(0)
	}
	if err := f.cluster.MoveTopicPartition(testTopic, 0, 0); err != nil {
		t.Fatal(err)
	}
	var highWatermark atomic.Int64
	f.cluster.ControlKey(int16(kmsg.Fetch), func(r kmsg.Request) (kmsg.Response, error, bool) {
		f.cluster.KeepControl()
		if r.(*kmsg.FetchRequest).Topics[0].Partitions[0].FetchOffset > 0 {
			return nil, nil, false
		}
		response := r.ResponseKind().(*kmsg.FetchResponse)
		response.Topics = []kmsg.FetchResponseTopic{{Topic: testTopic, Partitions: []kmsg.FetchResponseTopicPartition{
			{HighWatermark: highWatermark.Load(), LastStableOffset: highWatermark.Load(), RecordBatches: encodeEmptyBatch(0)},
		}}}
		return response, nil, true
	})
	c, err := dial(t.Context(), f.opts.Kafka, f.opts.Kafka.Brokers[0], f.opts.Kafka.Timeout)
	if err != nil {
		t.Fatal(err)
	}
	defer c.close()

	if _, err := c.scanCommitted(testTopic, "id", 0, 2); err == nil {
		t.Fatal("an offset at the high watermark was skipped as if it were compacted")
	}
	highWatermark.Store(2)
	for _, isolation := range []sarama.IsolationLevel{sarama.ReadUncommitted, sarama.ReadCommitted} {
		var next int64
		var visited []int64
		err := c.readBatches(testTopic, 0, &next, 2, isolation, func(batch *sarama.RecordBatch) error {
			visited = append(visited, batch.FirstOffset)
			return nil
		})
		if err != nil || !slices.Equal(visited, []int64{1}) {
			t.Fatalf("isolation %d: visited offsets %v with error %v, expected [1]", isolation, visited, err)
		}
	}
}
