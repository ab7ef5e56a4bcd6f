package sink

import (
	"cmp"
	"maps"
	"time"
)

// PositionMaxAge is how long a partition's position is kept after its last acknowledged
// record. It is Kafka's default retention. Deleting a topic later than that is no loss.
const PositionMaxAge = 7 * 24 * time.Hour

// Positions is the evidence of what Kafka has acknowledged. Its JSON form is stored.
type Positions struct {
	// Generation is incremented when a loss has been reported. Positions of an earlier
	// generation can contradict the broker because of that loss, and are discarded.
	Generation int64                    `json:"generation"`
	Topics     map[string]TopicPosition `json:"topics"`
}

// TopicPosition is the part of Positions for one topic. It has at least one partition.
type TopicPosition struct {
	TopicIdentity
	Partitions map[int32]PartitionPosition `json:"partitions"`
}

// TopicIdentity distinguishes topics of the same name. A field is empty until a check has
// read it, and stays empty if the broker does not report it.
type TopicIdentity struct {
	ClusterID string `json:"cluster_id,omitempty"`
	TopicID   string `json:"topic_id,omitempty"`
}

// PartitionPosition describes the last acknowledged batch of a partition.
type PartitionPosition struct {
	// EndOffset is the offset after the batch's last record.
	EndOffset int64 `json:"end_offset"`
	// AckedMillis is the Unix time of the acknowledgement, on the relay's clock.
	AckedMillis int64 `json:"acked_ms"`
	// TimestampVerified is set once the broker has shown that no record below EndOffset has a
	// timestamp after AckedMillis. If one has later, the log was truncated and written again.
	TimestampVerified bool `json:"timestamp_verified,omitzero"`
}

// Equal reports whether both hold the same evidence.
func (p Positions) Equal(other Positions) bool {
	return p.Generation == other.Generation && maps.EqualFunc(p.Topics, other.Topics, func(a, b TopicPosition) bool {
		return a.TopicIdentity == b.TopicIdentity && maps.Equal(a.Partitions, b.Partitions)
	})
}

func (p Positions) clone() Positions {
	p.Topics = maps.Clone(p.Topics)
	for name, topic := range p.Topics {
		topic.Partitions = maps.Clone(topic.Partitions)
		p.Topics[name] = topic
	}
	return p
}

// setPartition stores position, or removes the partition if position.EndOffset is 0.
func (p *Positions) setPartition(name string, index int32, position PartitionPosition) {
	topic, exists := p.Topics[name]
	if position.EndOffset == 0 {
		if delete(topic.Partitions, index); len(topic.Partitions) == 0 {
			delete(p.Topics, name)
		}
		return
	}
	if !exists {
		if p.Topics == nil {
			p.Topics = map[string]TopicPosition{}
		}
		topic.Partitions = map[int32]PartitionPosition{}
		p.Topics[name] = topic
	}
	topic.Partitions[index] = position
}

// setIdentity does nothing if the topic has no position.
func (p *Positions) setIdentity(name string, identity TopicIdentity) {
	if topic, exists := p.Topics[name]; exists {
		topic.TopicIdentity = identity
		p.Topics[name] = topic
	}
}

// removeSuperseded removes each position that has not advanced since previous, and that current has changed or lacks.
func (p *Positions) removeSuperseded(previous, current Positions) {
	for name, topic := range previous.Topics {
		for index, position := range topic.Partitions {
			if p.Topics[name].Partitions[index].EndOffset == position.EndOffset && current.Topics[name].Partitions[index] != position {
				p.setPartition(name, index, PartitionPosition{})
			}
		}
	}
}

// mergeTopics keeps the higher end offset of each partition.
func (p *Positions) mergeTopics(other Positions) {
	for name, topic := range other.Topics {
		for index, position := range topic.Partitions {
			own := p.Topics[name].Partitions[index]
			if position.EndOffset > own.EndOffset || position.EndOffset == own.EndOffset && position.TimestampVerified {
				p.setPartition(name, index, position)
			}
		}
		// Of two different identities, other's was stored first, so a check must compare that one.
		p.setIdentity(name, topic.withDefaults(p.Topics[name].TopicIdentity))
	}
}

// withDefaults fills the empty fields of id from defaults.
func (id TopicIdentity) withDefaults(defaults TopicIdentity) TopicIdentity {
	return TopicIdentity{cmp.Or(id.ClusterID, defaults.ClusterID), cmp.Or(id.TopicID, defaults.TopicID)}
}
