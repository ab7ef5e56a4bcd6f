package sink

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/walpost/walpost/internal/bell"
)

// sequenceMaxIdle is the longest time after an acknowledgement in which a sequence error is
// evidence of a loss. Some brokers also return that error for an expired producer id.
const sequenceMaxIdle = 10 * time.Minute

// PositionTracker holds the Positions of successive producers, and the first loss that
// has not been reported. When it finds a loss it lowers the positions to what the broker
// has, so it finds each loss once. The zero value is ready and safe for concurrent use.
type PositionTracker struct {
	mu        sync.Mutex
	positions Positions
	// hasMerged is set once positions.Generation is comparable with the stored generation.
	hasMerged bool
	// stored is the stored positions as this process last read or wrote them.
	stored  Positions
	loss    string
	changed bell.Bell
}

// Changed returns a channel that receives after a loss or the first batch of a topic.
func (t *PositionTracker) Changed() <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.changed == nil {
		t.changed = bell.New()
	}
	return t.changed
}

// Snapshot returns a copy of the positions, and the description of an unreported loss or "".
// With a loss, do not store the positions: they no longer show it.
func (t *PositionTracker) Snapshot() (positions Positions, loss string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.positions.clone(), t.loss
}

// MarkLossReported clears the unreported loss and starts the next generation.
func (t *PositionTracker) MarkLossReported() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.loss = ""
	t.positions.Generation++
}

// MarkStored records that this process has stored positions, which came from Snapshot.
func (t *PositionTracker) MarkStored(positions Positions) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stored = positions.clone()
}

// Merge adds positions that this or another process has stored. A position that was stored
// already follows the stored one, also if another process has dropped or lowered it.
func (t *PositionTracker) Merge(stored Positions) {
	t.mu.Lock()
	defer t.mu.Unlock()
	previous := t.stored
	t.stored = stored.clone()
	if !t.hasMerged {
		t.hasMerged = true
		t.positions.Generation += stored.Generation
		if t.loss == "" && t.positions.Generation == stored.Generation {
			t.positions.mergeTopics(stored)
		}
		return
	}
	switch {
	case stored.Generation > t.positions.Generation:
		t.positions, t.loss = stored.clone(), "" // another process has reported the loss
	case stored.Generation == t.positions.Generation && t.loss == "":
		t.positions.removeSuperseded(previous, stored)
		t.positions.mergeTopics(stored)
	}
}

// setLoss requires t.mu.
func (t *PositionTracker) setLoss(description string) {
	t.loss = cmp.Or(t.loss, description)
	t.changed.Ring()
}

// TrackPositions makes the producer record its acknowledged batches in tracker.
func (p *Producer) TrackPositions(tracker *PositionTracker) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tracker = tracker
}

// The remaining methods require Producer.mu, and run once per batch.

// isTracked excludes the checkpoint topic, whose loss repeats events but loses none.
func (p *Producer) isTracked(part *partition) bool {
	return p.tracker != nil && !p.isCheckpointTopic(part.topic.name)
}

// setMinOffset is called before the first send of part.batch. An end offset that is
// acknowledged later, to another relay, can be above the batch without any loss.
func (p *Producer) setMinOffset(part *partition) {
	if !p.isTracked(part) {
		return
	}
	t := p.tracker
	t.mu.Lock()
	defer t.mu.Unlock()
	part.batch.minOffset = t.positions.Topics[part.topic.name].Partitions[part.index].EndOffset
}

// trackAck records that Kafka stored part.batch. DUPLICATE_SEQUENCE_NUMBER comes without an offset.
func (p *Producer) trackAck(part *partition, block *sarama.ProduceResponseBlock) {
	baseOffset := block.Offset
	if !p.isTracked(part) || !errors.Is(block.Err, sarama.ErrNoError) || baseOffset < 0 {
		return
	}
	t, name := p.tracker, part.topic.name
	t.mu.Lock()
	defer t.mu.Unlock()
	topic, isKnownTopic := t.positions.Topics[name]
	endOffset := topic.Partitions[part.index].EndOffset
	// endOffset is below minOffset if a check has found the loss since the batch was first sent.
	if expected := min(part.batch.minOffset, endOffset); baseOffset < expected {
		t.setLoss(fmt.Sprintf("topic %q partition %d stored a new record at offset %d, but had acknowledged records up to offset %d",
			name, part.index, baseOffset, expected-1))
		endOffset = 0
	}
	part.ackedAt, part.ackedGeneration = time.Now(), t.positions.Generation
	if batchEnd := baseOffset + int64(len(part.batch.entries)); batchEnd > endOffset {
		t.positions.setPartition(name, part.index, PartitionPosition{EndOffset: batchEnd, AckedMillis: part.ackedAt.UnixMilli()})
	}
	if !isKnownTopic {
		t.changed.Ring()
	}
}

// trackSequenceError handles OUT_OF_ORDER_SEQUENCE_NUMBER. A partition has one batch in flight
// and contiguous sequence numbers, so the broker lacks a batch that it acknowledged. Unlike
// offsets, this shows a loss after other producers have filled the log again.
func (p *Producer) trackSequenceError(part *partition) {
	if !p.isTracked(part) || part.sequence == 0 || time.Since(part.ackedAt) > sequenceMaxIdle {
		return
	}
	t := p.tracker
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, tracked := t.positions.Topics[part.topic.name].Partitions[part.index]; tracked && part.ackedGeneration == t.positions.Generation {
		t.setLoss(fmt.Sprintf("topic %q partition %d rejected sequence number %d as out of order, but had acknowledged sequence number %d",
			part.topic.name, part.index, part.sequence, part.sequence-1))
	}
}
