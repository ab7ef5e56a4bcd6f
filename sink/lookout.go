package sink

import (
	"cmp"
	"context"
	"errors"

	"github.com/IBM/sarama"
)

// Lookout reads the committed records that a cluster receives after a moment, in topics
// that need not be known or exist by then.
type Lookout struct {
	reader *Reader
	// next holds where each partition's unread records begin. One that is missing, being
	// new or without a leader at that moment, is read from its start.
	next map[place]int64
}

type place struct {
	topic     string
	partition int32
}

// survey is where each partition's committed records end, and how many partitions each topic has.
type survey struct {
	ends   map[place]int64
	topics map[string]TopicInfo
}

// Lookout marks the end of every partition that the principal may see.
func (r *Reader) Lookout(ctx context.Context) (*Lookout, error) {
	found, err := r.survey(ctx, func(string) bool { return true })
	return &Lookout{reader: r, next: found.ends}, err
}

// Read visits what the wanted topics have gained since the last call, each partition's
// records in order. A topic that fails does not keep it from the others.
func (l *Lookout) Read(ctx context.Context, wanted func(topic string) bool, visit func(*Record, TopicInfo)) error {
	found, failure := l.reader.survey(ctx, wanted)
	for at, end := range found.ends {
		s := &scan{Reader: l.reader, topic: at.topic, partition: at.partition, next: l.next[at], end: end, visit: func(r *Record) error {
			visit(r, found.topics[at.topic])
			return nil
		}}
		failure = cmp.Or(failure, s.run(ctx))
		l.next[at] = min(s.next, end) // the last batch may have gone beyond
	}
	return failure
}

// survey asks each broker once, since a cluster can have thousands of partitions.
func (r *Reader) survey(ctx context.Context, wanted func(topic string) bool) (found survey, err error) {
	err = r.persist(ctx, func() error {
		c, _, err := r.metadata(ctx)
		if err != nil {
			return err
		}
		cluster, err := c.GetMetadata(sarama.NewMetadataRequest(protocol, nil)) // of all topics, which creates none
		if err != nil {
			return brokerFault(c.Addr(), r.kafka, err)
		}
		found = survey{ends: map[place]int64{}, topics: map[string]TopicInfo{}}
		requests := map[int32]*sarama.OffsetRequest{}
		for _, topic := range cluster.Topics {
			if topic.IsInternal || !wanted(topic.Name) {
				continue
			}
			found.topics[topic.Name] = TopicInfo{Partitions: int32(len(topic.Partitions))}
			for _, p := range topic.Partitions {
				if requests[p.Leader] == nil {
					requests[p.Leader] = sarama.NewOffsetRequest(protocol)
					requests[p.Leader].IsolationLevel = sarama.ReadCommitted
				}
				requests[p.Leader].AddBlock(topic.Name, p.ID, sarama.OffsetNewest, 1)
			}
		}
		for _, broker := range cluster.Brokers {
			if request := requests[broker.ID()]; request != nil && err == nil {
				err = r.listEnds(ctx, broker.Addr(), request, found.ends)
			}
		}
		return err
	})
	return found, err
}

func (r *Reader) listEnds(ctx context.Context, addr string, request *sarama.OffsetRequest, ends map[place]int64) error {
	c, err := r.connect(ctx, addr)
	if err != nil {
		return err
	}
	response, err := c.GetAvailableOffsets(request)
	if err != nil {
		return brokerFault(addr, r.kafka, err)
	}
	for topic, blocks := range response.Blocks {
		for partition, block := range blocks {
			if errors.Is(block.Err, sarama.ErrNoError) {
				ends[place{topic, partition}] = block.Offset
			}
		}
	}
	return nil
}
