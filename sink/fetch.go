package sink

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"github.com/IBM/sarama"
)

// fetchBytes bounds one response, except that a larger batch comes whole.
const fetchBytes = 1 << 20

// emptyFetchRetries is how often an offset without a batch is fetched again.
const emptyFetchRetries = 3

// Trim is what retention has taken from the front of a partition.
type Trim struct {
	Trimmed bool
	// Oldest is the timestamp of the first record left, or zero if none is.
	Oldest time.Time
}

// Read visits each committed record that the partition holds now. The record is valid
// during the call.
//
// It fetches by itself because sarama's consumer cannot tell when it has reached an
// offset that a transaction marker or compaction has left without a record.
func (r *Reader) Read(ctx context.Context, topic string, partition int32, visit func(*Record) error) (Trim, error) {
	s := &scan{Reader: r, topic: topic, partition: partition, visit: visit, end: -1}
	if err := s.run(ctx); err != nil {
		return Trim{}, err
	}
	return s.trim, nil
}

func (s *scan) run(ctx context.Context) error {
	for s.end < 0 || s.next < s.end {
		var visitErr error
		err := s.persist(ctx, func() error {
			c, err := s.locate(ctx)
			if err != nil {
				return err
			}
			start := s.next
			err = c.readBatches(s.topic, s.partition, &s.next, s.end, sarama.ReadCommitted, func(batch *sarama.RecordBatch) error {
				visitErr = s.visitBatch(batch)
				return visitErr
			})
			if err == nil || visitErr != nil {
				return nil
			}
			if s.next > start && ctx.Err() == nil {
				s.Close()
				return nil // after progress, persist starts a new timeout
			}
			return s.explain(c, err)
		})
		if err := cmp.Or(visitErr, err); err != nil {
			return err
		}
	}
	return nil
}

// scan is a read of one partition, from next up to end.
type scan struct {
	*Reader
	topic     string
	partition int32
	visit     func(*Record) error
	next, end int64
	trim      Trim
	record    Record
}

// locate connects to the leader, and catches up with what retention has taken meanwhile.
func (s *scan) locate(ctx context.Context) (*conn, error) {
	c, err := s.leader(ctx, s.topic, s.partition)
	if err != nil {
		return nil, err
	}
	start, err := c.offsetAt(s.topic, s.partition, sarama.OffsetOldest)
	if err != nil {
		return nil, s.explain(c, err)
	}
	if start > s.next {
		s.next, s.trim = start, Trim{Trimmed: true}
	}
	if s.end < 0 {
		end, err := c.offsetAt(s.topic, s.partition, sarama.OffsetNewest)
		if err != nil {
			return nil, s.explain(c, err)
		}
		s.end = end
	}
	return c, nil
}

// explain adds the remedy to an error of offsetAt or readBatches.
func (s *scan) explain(c *conn, err error) error {
	if code, refused := errors.AsType[sarama.KError](err); refused {
		return readFault(s.topic, code)
	}
	return brokerFault(c.Addr(), s.kafka, err)
}

// offsetAt returns the broker's refusal as a bare sarama.KError.
func (c *conn) offsetAt(topic string, partition int32, which int64) (int64, error) {
	request := sarama.NewOffsetRequest(protocol)
	request.AddBlock(topic, partition, which, 1)
	response, err := c.GetAvailableOffsets(request)
	if err != nil {
		return 0, err
	}
	switch block := response.GetBlock(topic, partition); {
	case block == nil:
		return 0, sarama.ErrLeaderNotAvailable
	case !errors.Is(block.Err, sarama.ErrNoError):
		return 0, block.Err
	default:
		return block.Offset, nil
	}
}

// readBatches visits the batches from *next up to end, and advances *next after each fetch.
// With sarama.ReadCommitted it omits control batches and those of aborted transactions.
// It returns the broker's refusal as a bare sarama.KError.
func (c *conn) readBatches(topic string, partition int32, next *int64, end int64, isolation sarama.IsolationLevel, visit func(*sarama.RecordBatch) error) error {
	emptyResponses := 0
	for *next < end {
		// Version 10 is the first that allows zstd. Epoch -1 asks for no fetch session.
		request := &sarama.FetchRequest{Version: 10, MinBytes: 1, MaxBytes: fetchBytes, Isolation: isolation, SessionEpoch: -1}
		request.AddBlock(topic, partition, *next, fetchBytes, -1)
		response, err := c.Fetch(request)
		if err != nil {
			return err
		}
		block := response.GetBlock(topic, partition)
		switch {
		case block == nil && response.ThrottleTime > 0:
			continue // sarama waits for the throttle time before the next request
		case block == nil:
			return sarama.ErrLeaderNotAvailable
		case !errors.Is(block.Err, sarama.ErrNoError):
			return block.Err
		case block.HighWaterMarkOffset <= *next:
			return sarama.ErrOffsetNotAvailable // a new leader's high watermark is behind
		case isolation == sarama.ReadCommitted && block.LastStableOffset <= *next:
			return openTransactionFault(topic, partition, *next)
		}
		// sarama drops the batches that compaction has emptied, so advance by at least one offset.
		// A slow read from tiered storage also returns no batch, so ask again first.
		if emptyResponses++; len(block.RecordsSet) == 0 && emptyResponses <= emptyFetchRetries {
			continue
		}
		emptyResponses = 0
		reached := *next + 1
		filter := newAbortFilter(block.AbortedTransactions)
		for _, records := range block.RecordsSet {
			batch := records.RecordBatch
			if batch == nil || batch.PartialTrailingRecord {
				continue // formats before Kafka 0.11 have no headers, and so no event of ours
			}
			if isolation == sarama.ReadUncommitted || filter.isCommittedData(batch) {
				if err := visit(batch); err != nil {
					return err
				}
			}
			reached = max(reached, batch.LastOffset()+1)
		}
		*next = reached
	}
	return nil
}

// abortFilter follows the aborted transactions through the batches of one fetch response.
type abortFilter struct {
	upcoming []*sarama.AbortedTransaction
	// aborting holds the ids of the producers whose current transaction is aborted.
	aborting map[int64]bool
}

func newAbortFilter(aborted []*sarama.AbortedTransaction) abortFilter {
	slices.SortFunc(aborted, func(a, b *sarama.AbortedTransaction) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	return abortFilter{upcoming: aborted, aborting: map[int64]bool{}}
}

// isCommittedData must be called for each batch, in order.
func (f *abortFilter) isCommittedData(batch *sarama.RecordBatch) bool {
	for ; len(f.upcoming) > 0 && f.upcoming[0].FirstOffset <= batch.LastOffset(); f.upcoming = f.upcoming[1:] {
		f.aborting[f.upcoming[0].ProducerID] = true
	}
	if batch.Control && len(batch.Records) > 0 && isMarker(batch.Records[0], sarama.ControlRecordAbort) {
		delete(f.aborting, batch.ProducerID)
	}
	return !batch.Control && (!batch.IsTransactional || !f.aborting[batch.ProducerID])
}

// isMarker reads a control record's key, which is a version and a type of two bytes each.
func isMarker(r *sarama.Record, kind sarama.ControlRecordType) bool {
	return len(r.Key) >= 4 && sarama.ControlRecordType(binary.BigEndian.Uint16(r.Key[2:])) == kind
}

func (s *scan) visitBatch(batch *sarama.RecordBatch) error {
	for _, stored := range batch.Records {
		if offset := batch.FirstOffset + stored.OffsetDelta; offset < s.next || offset >= s.end {
			continue
		}
		s.record = Record{Topic: s.topic, Partition: s.partition, Key: stored.Key, Value: stored.Value,
			Headers: s.record.Headers[:0], Timestamp: batch.FirstTimestamp.Add(stored.TimestampDelta)}
		if batch.LogAppendTime {
			s.record.Timestamp = batch.MaxTimestamp
		}
		for _, h := range stored.Headers {
			s.record.Headers = append(s.record.Headers, Header{Key: h.Key, Value: h.Value})
		}
		if s.trim.Oldest.IsZero() {
			s.trim.Oldest = s.record.Timestamp
		}
		if err := s.visit(&s.record); err != nil {
			return err
		}
	}
	return nil
}
