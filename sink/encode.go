package sink

import (
	"time"

	"github.com/IBM/sarama"
)

// batchEncoder lends sarama the structs that it wants for one request. They point
// into the entries' blobs. Growing a slice leaves earlier pointers on the old
// array, which stays valid.
type batchEncoder struct {
	batches    []*sarama.RecordBatch
	records    []sarama.Record
	recordRefs []*sarama.Record
	headers    []sarama.RecordHeader
	headerRefs []*sarama.RecordHeader
}

// encode builds a new RecordBatch for each send, because a used one keeps its old bytes.
func (b *batchEncoder) encode(f flight, codec sarama.CompressionCodec, now int64) *sarama.RecordBatch {
	entries := f.batch.entries
	out := &sarama.RecordBatch{
		Version:          2,
		Codec:            codec,
		CompressionLevel: sarama.CompressionLevelDefault,
		LastOffsetDelta:  int32(len(entries) - 1),
		ProducerID:       f.identity.id,
		ProducerEpoch:    f.identity.epoch,
		FirstSequence:    f.sequence,
	}
	first, latest := entries[0].millisOr(now), int64(0)
	firstRecord := len(b.recordRefs)
	for i := range entries {
		key, value, _, fields := entries[i].open()
		firstHeader := len(b.headerRefs)
		for len(fields) > 0 {
			var h sarama.RecordHeader
			h.Key, fields = CutField(fields)
			h.Value, fields = CutField(fields)
			b.headers = append(b.headers, h)
			b.headerRefs = append(b.headerRefs, &b.headers[len(b.headers)-1])
		}
		at := entries[i].millisOr(now)
		latest = max(latest, at)
		b.records = append(b.records, sarama.Record{
			Key: key, Value: value, Headers: b.headerRefs[firstHeader:],
			OffsetDelta:    int64(i),
			TimestampDelta: time.Duration(at-first) * time.Millisecond,
		})
		b.recordRefs = append(b.recordRefs, &b.records[len(b.records)-1])
	}
	out.FirstTimestamp, out.MaxTimestamp = time.UnixMilli(first), time.UnixMilli(latest)
	out.Records = b.recordRefs[firstRecord:]
	b.batches = append(b.batches, out)
	return out
}

// reset follows the writing of a request. It lets go of the blobs, and of the copy of
// each batch that sarama would hold until the answer, and keeps the room.
func (b *batchEncoder) reset() {
	for _, batch := range b.batches {
		*batch = sarama.RecordBatch{}
	}
	b.batches = b.batches[:0]
	clear(b.records)
	clear(b.recordRefs)
	clear(b.headers)
	clear(b.headerRefs)
	b.records, b.recordRefs = b.records[:0], b.recordRefs[:0]
	b.headers, b.headerRefs = b.headers[:0], b.headerRefs[:0]
}

func (e *entry) millisOr(now int64) int64 {
	if e.stamped {
		return e.millis
	}
	return now
}
