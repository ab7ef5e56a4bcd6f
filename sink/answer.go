package sink

import (
	"context"
	"errors"
	"os"

	"github.com/IBM/sarama"
)

// answer is the broker's response to a request, or why none will come.
type answer struct {
	response *sarama.ProduceResponse
	err      error
}

// settle applies the answer to each batch of a request.
func (s *sender) settle(ctx context.Context, r request, a answer) {
	if a.err != nil {
		// After any transport error sarama's Broker looks connected but fails for ever.
		s.disconnect()
		if r.isOversized() && isClosedByPeer(a.err) && s.handleClosedOnRecord(ctx, r) {
			return
		}
		a.err = s.explainTransportError(r.addr, a.err)
	}
	for _, f := range r.flights {
		summary, cost := f.batch.summary(f.part.topic.name)
		result := batchResult{err: a.err}
		if a.err == nil {
			result.block = a.response.GetBlock(f.part.topic.name, f.part.index)
			result.exceededLimit = s.readExceededLimit(ctx, r.addr, f, result.block)
		}
		if !s.land(f, summary, result) {
			continue
		}
		// Before the refund, so that an empty budget means that every ticket is handed in.
		if s.p.txn == nil {
			s.p.acknowledge(summary)
		}
		s.p.budget.Refund(summary.events, cost)
	}
}

// explainTransportError attributes a timeout to the quota if the request was written before
// the broker began to throttle the connection.
func (s *sender) explainTransportError(addr string, err error) error {
	if errors.Is(err, os.ErrDeadlineExceeded) && s.throttle.isActive() {
		return throttleFault(addr, s.p.opts.Kafka.ClientID, s.throttle.duration)
	}
	return brokerFault(addr, s.p.opts.Kafka, err)
}

// batchResult is the part of an answer that concerns one batch.
type batchResult struct {
	block *sarama.ProduceResponseBlock
	err   error
	// exceededLimit is the result of readExceededLimit.
	exceededLimit int
}

// land applies the outcome of one batch and reports whether Kafka stored it.
func (s *sender) land(f flight, summary storedBatch, result batchResult) (stored bool) {
	p, part, block := s.p, f.part, result.block
	p.mu.Lock()
	defer p.mu.Unlock()
	part.busy = false
	defer p.schedule(part)
	if part.batch != f.batch {
		return false // withdrawn or rerouted while in flight
	}
	if result.err != nil {
		p.postpone(part, result.err)
		return false
	}
	if block == nil {
		p.postpone(part, p.produceFault(part.topic.name, sarama.ErrLeaderNotAvailable))
		return false
	}
	switch block.Err {
	case sarama.ErrNoError, sarama.ErrDuplicateSequenceNumber:
		p.trackAck(part, block)
		p.stored(part)
		if p.txn != nil {
			p.txn.stored = append(p.txn.stored, summary)
			p.progressed()
		}
		return true
	case sarama.ErrOutOfOrderSequenceNumber:
		p.trackSequenceError(part)
		fallthrough
	case sarama.ErrUnknownProducerID, sarama.ErrInvalidProducerEpoch:
		p.abandon(block.Err)
		p.retire(part)
	default:
		if endsTransaction(block.Err) {
			p.abandon(block.Err)
		}
	}
	if cause := classifyRefusal(block, f.batch.entries); cause != 0 {
		p.isolate(part, cause, result)
	} else {
		p.postpone(part, p.produceFault(part.topic.name, block.Err))
	}
	return false
}

// isolate narrows a refused batch until the record at fault stands alone.
func (p *Producer) isolate(part *partition, cause Cause, result batchResult) {
	block, count := result.block, len(part.batch.entries)
	p.thaw(part, part.batch.sends > 1)
	switch {
	case count == 1:
		p.refuse(&part.queue, cause, describeRefusal(&part.entries[0], result))
	case len(block.RecordErrors) > 0:
		part.limit = max(1, min(int(block.RecordErrors[0].BatchIndex), count-1))
	default:
		part.limit = count / 2
	}
}
