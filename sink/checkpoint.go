package sink

import (
	"cmp"
	"context"
	"errors"

	"github.com/IBM/sarama"
)

// readCheckpoint returns the last committed value under the transactional id. It reads
// ever longer tails of the partition, since compaction leaves recent records alone.
//
// It follows the commit markers itself. A read_committed fetch would give the same,
// but would stop at the open transaction of any other relay that shares the topic.
func (p *Producer) readCheckpoint(ctx context.Context) ([]byte, error) {
	addr, err := p.checkpointLeader()
	if err != nil {
		return nil, err
	}
	c, err := dial(ctx, p.opts.Kafka, addr, p.opts.Kafka.Timeout)
	if err != nil {
		return nil, err
	}
	defer c.close()
	value, err := c.lastCommitted(p.txn.Topic, p.txn.ID)
	if code, refused := errors.AsType[sarama.KError](err); refused {
		p.refresh(p.txn.Topic)
		return nil, p.describeFailure(opRead, p.txn.Topic, code).explain()
	} else if err != nil {
		p.refresh(p.txn.Topic)
		return nil, brokerFault(addr, p.opts.Kafka, err)
	}
	return value, nil
}

func (p *Producer) checkpointLeader() (string, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	t := p.topics[p.txn.Topic]
	if len(t.partitions) > 0 && t.partitions[0].leader != nil {
		return t.partitions[0].leader.addr, nil
	}
	p.lookUp(t, 0)
	return "", cmp.Or(t.lookupFailure.err, p.produceFault(t.name, sarama.ErrLeaderNotAvailable))
}

func (c *conn) lastCommitted(topic, key string) ([]byte, error) {
	start, err := c.offsetAt(topic, 0, sarama.OffsetOldest)
	if err != nil {
		return nil, err
	}
	end, err := c.offsetAt(topic, 0, sarama.OffsetNewest)
	if err != nil {
		return nil, err
	}
	for span := int64(64); ; span *= 16 {
		from := max(start, end-span)
		if value, err := c.scanCommitted(topic, key, from, end); value != nil || err != nil || from == start {
			return value, err
		}
	}
}

func (c *conn) scanCommitted(topic, key string, offset, end int64) (committed []byte, err error) {
	var open []byte
	var writer int64
	err = c.readBatches(topic, 0, &offset, end, sarama.ReadUncommitted, func(b *sarama.RecordBatch) error {
		for _, r := range b.Records {
			switch {
			// A checkpoint is transactional and has no headers. Any other record is a misrouted event.
			case !b.Control && b.IsTransactional && len(r.Headers) == 0 && string(r.Key) == key:
				open, writer = r.Value, b.ProducerID
			case b.Control && open != nil && b.ProducerID == writer:
				if isMarker(r, sarama.ControlRecordCommit) {
					committed = open
				}
				open = nil
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if open != nil {
		return nil, sarama.ErrConcurrentTransactions // its marker is still to come
	}
	return committed, nil
}
