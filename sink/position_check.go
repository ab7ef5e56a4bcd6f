package sink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/walpost/walpost/internal/retry"
)

// lossConfirmationDelay separates the two observations that must both show a loss.
// It lets the metadata of a new topic or partition reach every broker.
const lossConfirmationDelay = time.Second

// PositionChecker compares a producer's PositionTracker with the brokers. It uses Metadata and
// ListOffsets requests, which the Write permission on a topic allows, and creates no topic.
// It serves one goroutine.
type PositionChecker struct {
	producer *Producer
	tracker  *PositionTracker
	reader   *Reader
	// searched holds the inputs of each partition's last timestamp search. A log is truncated
	// only at a new leader epoch, so the search, which can read old segments, is not repeated before.
	searched map[place]timestampSearch
}

type timestampSearch struct {
	endOffset   int64
	leaderEpoch int32
}

// NewPositionChecker returns a checker that has not connected yet. Call TrackPositions first.
func (p *Producer) NewPositionChecker() *PositionChecker {
	kafka := p.opts.Kafka
	kafka.Timeout = min(kafka.Timeout, lookupTimeout)
	return &PositionChecker{producer: p, tracker: p.tracker, reader: NewReader(kafka)}
}

// Close ends the checker's connections.
func (c *PositionChecker) Close() { c.reader.Close() }

// Check records any loss in the tracker. It returns an error if a partition could not be
// compared, and still compares the others. A topic that the principal may not describe is skipped.
func (c *PositionChecker) Check(ctx context.Context) (err error) {
	expected, _ := c.tracker.Snapshot()
	if len(expected.Topics) == 0 {
		return nil
	}
	defer func() {
		if err != nil {
			c.Close()
			c.reader.turn++
			c.searched = nil
		}
	}()
	c.reader.kafka.Brokers = c.producer.brokerAddrs()
	states, err := c.observeConfirmed(ctx, expected)
	searched := map[place]timestampSearch{}
	for name, topic := range expected.Topics {
		state := states[name]
		result := compareTopic(name, topic, state, time.Now())
		c.tracker.applyComparison(name, topic, expected.Generation, state, result)
		if len(result.next) < len(topic.Partitions) && !state.isDenied && err == nil {
			err = fmt.Errorf("topic %q has a partition whose leader did not return its offsets", name)
		}
		for index, actual := range state.partitions {
			at, search := place{name, index}, timestampSearch{topic.Partitions[index].EndOffset, actual.leaderEpoch}
			if actual.laterOffset != unknownOffset || c.searched[at] == search {
				searched[at] = search
			}
		}
	}
	c.searched = searched
	return err
}

// observeConfirmed returns states that show a loss only if two observations showed one,
// and the brokers agree on the metadata of the second. Otherwise it returns no states.
func (c *PositionChecker) observeConfirmed(ctx context.Context, expected Positions) (map[string]topicState, error) {
	states, _, err := c.observeTopics(ctx, expected)
	if len(findLostTopics(expected, states)) == 0 {
		return states, err
	}
	if err := retry.Sleep(ctx, lossConfirmationDelay); err != nil {
		return nil, err
	}
	states, metadata, err := c.observeTopics(ctx, expected)
	if lost := findLostTopics(expected, states); len(lost) > 0 {
		if err := c.confirmMetadata(ctx, metadata, lost); err != nil {
			return nil, err
		}
	}
	return states, err
}

func findLostTopics(expected Positions, states map[string]topicState) (names []string) {
	for name, topic := range expected.Topics {
		if compareTopic(name, topic, states[name], time.Now()).loss != "" {
			names = append(names, name)
		}
	}
	return names
}

// confirmMetadata fails unless a majority of the brokers answer, and all answers equal
// metadata for the named topics. A broker that is cut off from the controller lacks new
// topics, and still answers as the leader of its partitions, with old offsets.
func (c *PositionChecker) confirmMetadata(ctx context.Context, metadata *sarama.MetadataResponse, names []string) error {
	request := sarama.NewMetadataRequest(protocol, names)
	answerCount := 0
	for _, broker := range metadata.Brokers {
		conn, err := c.reader.connect(ctx, broker.Addr())
		if err != nil {
			continue
		}
		other, err := conn.GetMetadata(request)
		if err != nil {
			continue
		}
		if !maps.Equal(summarizeMetadata(metadata, names), summarizeMetadata(other, names)) {
			return fmt.Errorf("the metadata of topics %q differs between Kafka brokers", names)
		}
		answerCount++
	}
	if answerCount <= len(metadata.Brokers)/2 {
		return fmt.Errorf("only %d of %d Kafka brokers returned the metadata of topics %q", answerCount, len(metadata.Brokers), names)
	}
	return nil
}

type partitionMetadata struct {
	TopicIdentity
	leaderEpoch int32
}

// summarizeMetadata omits leader ids, which Kafka-compatible services can vary by broker.
func summarizeMetadata(metadata *sarama.MetadataResponse, names []string) map[place]partitionMetadata {
	summary := map[place]partitionMetadata{}
	for _, topic := range metadata.Topics {
		if slices.Contains(names, topic.Name) {
			for _, p := range topic.Partitions {
				summary[place{topic.Name, p.ID}] = partitionMetadata{identifyTopic(metadata, topic), p.LeaderEpoch}
			}
		}
	}
	return summary
}

func identifyTopic(metadata *sarama.MetadataResponse, topic *sarama.TopicMetadata) (id TopicIdentity) {
	if metadata.ClusterID != nil {
		id.ClusterID = *metadata.ClusterID
	}
	if topic.Uuid != (sarama.Uuid{}) {
		id.TopicID = topic.Uuid.String()
	}
	return id
}

// observeTopics reads the state of expected's topics. After an error the states are incomplete.
func (c *PositionChecker) observeTopics(ctx context.Context, expected Positions) (map[string]topicState, *sarama.MetadataResponse, error) {
	_, metadata, err := c.reader.metadata(ctx, slices.Collect(maps.Keys(expected.Topics))...)
	if err != nil {
		return nil, nil, err
	}
	states, byLeader := map[string]topicState{}, map[int32]map[place]PartitionPosition{}
	for _, topic := range metadata.Topics {
		state := topicState{
			TopicIdentity: identifyTopic(metadata, topic), partitions: map[int32]partitionState{},
			isMissing: errors.Is(topic.Err, sarama.ErrUnknownTopicOrPartition), isDenied: errors.Is(topic.Err, sarama.ErrTopicAuthorizationFailed),
		}
		if errors.Is(topic.Err, sarama.ErrNoError) {
			state.partitionCount = int32(len(topic.Partitions))
		}
		states[topic.Name] = state
		for _, p := range topic.Partitions {
			if position, tracked := expected.Topics[topic.Name].Partitions[p.ID]; tracked {
				if byLeader[p.Leader] == nil {
					byLeader[p.Leader] = map[place]PartitionPosition{}
				}
				byLeader[p.Leader][place{topic.Name, p.ID}] = position
			}
		}
	}
	for _, broker := range metadata.Brokers {
		partitions, brokerErr := c.observePartitions(ctx, broker.Addr(), byLeader[broker.ID()])
		for at, state := range partitions {
			states[at.topic].partitions[at.partition] = state
		}
		err = cmp.Or(err, brokerErr)
	}
	return states, metadata, err
}

// observePartitions omits a partition for which the broker at addr returns an error. A new leader
// returns OFFSET_NOT_AVAILABLE until its high watermark has reached the previous leader's (KIP-207).
func (c *PositionChecker) observePartitions(ctx context.Context, addr string, positions map[place]PartitionPosition) (map[place]partitionState, error) {
	oldest, newest, later := map[place]int64{}, map[place]int64{}, map[place]int64{}
	for at := range positions {
		oldest[at], newest[at] = sarama.OffsetOldest, sarama.OffsetNewest
	}
	starts, err := c.listOffsets(ctx, addr, oldest)
	if err != nil {
		return nil, err
	}
	ends, err := c.listOffsets(ctx, addr, newest)
	if err != nil {
		return nil, err
	}
	for at, end := range ends {
		if c.searched[at] != (timestampSearch{positions[at].EndOffset, end.LeaderEpoch}) {
			later[at] = positions[at].AckedMillis + 1
		}
	}
	matches, err := c.listOffsets(ctx, addr, later)
	states := map[place]partitionState{}
	for at, end := range ends {
		if starts[at] == nil || end.Offset < 0 {
			continue
		}
		state := partitionState{startOffset: starts[at].Offset, endOffset: end.Offset, leaderEpoch: end.LeaderEpoch, laterOffset: unknownOffset}
		if match := matches[at]; match != nil && match.Offset >= 0 {
			state.laterOffset = match.Offset
		} else if match != nil {
			state.laterOffset = end.Offset
		}
		states[at] = state
	}
	return states, err
}

// listOffsets looks up a timestamp for each partition, and returns the answers without an error.
func (c *PositionChecker) listOffsets(ctx context.Context, addr string, timestamps map[place]int64) (map[place]*sarama.OffsetResponseBlock, error) {
	if len(timestamps) == 0 {
		return nil, nil
	}
	conn, err := c.reader.connect(ctx, addr)
	if err != nil {
		return nil, err
	}
	request := sarama.NewOffsetRequest(protocol)
	for at, timestamp := range timestamps {
		request.AddBlock(at.topic, at.partition, timestamp, 1)
	}
	response, err := conn.GetAvailableOffsets(request)
	if err != nil {
		return nil, brokerFault(addr, c.reader.kafka, err)
	}
	blocks := map[place]*sarama.OffsetResponseBlock{}
	for at := range timestamps {
		if block := response.GetBlock(at.topic, at.partition); block != nil && errors.Is(block.Err, sarama.ErrNoError) {
			blocks[at] = block
		}
	}
	return blocks, nil
}
