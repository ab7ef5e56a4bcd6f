package sink

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/retry"
)

// Reader reads topics back as a read_committed consumer would, without a group. It
// serves one goroutine, and its connections end with the context that opened them.
type Reader struct {
	kafka config.Kafka
	conns map[string]*conn
	turn  int
}

// NewReader returns a reader that has not connected yet.
func NewReader(kafka config.Kafka) *Reader { return &Reader{kafka: kafka, conns: map[string]*conn{}} }

// Close ends its connections.
func (r *Reader) Close() {
	for addr, c := range r.conns {
		c.close()
		delete(r.conns, addr)
	}
}

// TopicInfo is what a reader needs to know of a topic.
type TopicInfo struct {
	// Partitions is 0 if the topic does not exist.
	Partitions int32
	// Compacted is false also if the topic's config may not be read.
	Compacted bool
	// Retention is the age at which Kafka may delete a record, or 0 if none is known.
	Retention time.Duration
	// SizeLimited is set if Kafka may delete records of any age to make room.
	SizeLimited bool
}

func (t *TopicInfo) configure(entries []*sarama.ConfigEntry) {
	values := map[string]string{}
	for _, entry := range entries {
		values[entry.Name] = entry.Value
	}
	t.Compacted = strings.Contains(values["cleanup.policy"], "compact")
	if !strings.Contains(values["cleanup.policy"], "delete") {
		return
	}
	// An age that overflows is as good as none.
	if age, err := time.ParseDuration(values["retention.ms"] + "ms"); err == nil && age >= 0 {
		t.Retention = max(age, time.Millisecond)
	}
	t.SizeLimited = values["retention.bytes"] != "" && !strings.HasPrefix(values["retention.bytes"], "-")
}

// lookupPartitioner is shared because making one seeds a random source, which is too slow
// to do for each record.
var lookupPartitioner struct {
	sync.Mutex
	partitioner
}

// PartitionOf returns where a producer would put the record now.
func (t TopicInfo) PartitionOf(r *Record) int32 {
	lookupPartitioner.Lock()
	defer lookupPartitioner.Unlock()
	return lookupPartitioner.pick(r.Partition, r.Key, t.Partitions)
}

// Ping fails unless a broker answers.
func (r *Reader) Ping(ctx context.Context) error {
	return r.persist(ctx, func() error {
		_, _, err := r.metadata(ctx)
		return err
	})
}

// Describe looks a topic up, and never creates it.
func (r *Reader) Describe(ctx context.Context, topic string) (info TopicInfo, err error) {
	err = r.persist(ctx, func() error {
		c, response, err := r.metadata(ctx, topic)
		if err != nil {
			return err
		}
		switch answer := response.Topics[0]; answer.Err {
		case sarama.ErrUnknownTopicOrPartition:
			return nil
		case sarama.ErrNoError:
			info.Partitions = int32(len(answer.Partitions))
		default:
			return readFault(topic, answer.Err)
		}
		configs, err := c.DescribeConfigs(&sarama.DescribeConfigsRequest{Version: 2, Resources: []*sarama.ConfigResource{
			{Type: sarama.TopicResource, Name: topic, ConfigNames: []string{"cleanup.policy", "retention.ms", "retention.bytes"}},
		}})
		if err != nil {
			return brokerFault(c.Addr(), r.kafka, err)
		}
		for _, resource := range configs.Resources {
			if resource.ErrorCode != 0 {
				return readFault(topic, sarama.KError(resource.ErrorCode))
			}
			info.configure(resource.Configs)
		}
		return nil
	})
	return info, err
}

// persist repeats a step through passing faults, such as a leader election, for up to kafka.timeout.
func (r *Reader) persist(ctx context.Context, step func() error) error {
	pause := retry.Backoff(longestBackoff)
	for began := time.Now(); ; r.turn++ {
		err := step()
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case fault.KindOf(err) != fault.Outage || time.Since(began) > r.kafka.Timeout:
			return err
		}
		r.Close()
		if err := retry.Sleep(ctx, pause.NextBackOff()); err != nil {
			return err
		}
	}
}

func (r *Reader) connect(ctx context.Context, addr string) (c *conn, err error) {
	if c = r.conns[addr]; c == nil {
		if c, err = dial(ctx, r.kafka, addr, r.kafka.Timeout); err == nil {
			r.conns[addr] = c
		}
	}
	return c, err
}

// metadata returns an answer for each topic, and the connection that gave them.
func (r *Reader) metadata(ctx context.Context, topics ...string) (*conn, *sarama.MetadataResponse, error) {
	c, err := r.connect(ctx, r.kafka.Brokers[r.turn%len(r.kafka.Brokers)])
	if err != nil {
		return nil, nil, err
	}
	request := sarama.NewMetadataRequest(protocol, nil)
	request.Topics, request.AllowAutoTopicCreation = append([]string{}, topics...), false // nil would ask for all
	response, err := c.GetMetadata(request)
	if err == nil && len(response.Topics) < len(topics) {
		err = sarama.ErrIncompleteResponse
	}
	if err != nil {
		return nil, nil, brokerFault(c.Addr(), r.kafka, err)
	}
	return c, response, nil
}

func (r *Reader) leader(ctx context.Context, topic string, partition int32) (*conn, error) {
	_, response, err := r.metadata(ctx, topic)
	if err != nil {
		return nil, err
	}
	answer := response.Topics[0]
	if !errors.Is(answer.Err, sarama.ErrNoError) {
		return nil, readFault(topic, answer.Err)
	}
	for _, meta := range answer.Partitions {
		for _, broker := range response.Brokers {
			if meta.ID == partition && meta.Leader == broker.ID() {
				return r.connect(ctx, broker.Addr())
			}
		}
	}
	return nil, readFault(topic, sarama.ErrLeaderNotAvailable)
}
