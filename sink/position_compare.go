package sink

import (
	"cmp"
	"fmt"
	"time"
)

// topicState is what the brokers report for a tracked topic.
type topicState struct {
	TopicIdentity
	// isMissing is set if the topic does not exist, and isDenied if the principal may not describe it.
	isMissing, isDenied bool
	// partitionCount is 0 if the metadata has an error for the topic.
	partitionCount int32
	// partitions has only those whose leader answered.
	partitions map[int32]partitionState
}

type partitionState struct {
	startOffset, endOffset int64
	leaderEpoch            int32
	// laterOffset is that of the first record with a timestamp after AckedMillis,
	// endOffset if there is none, and unknownOffset if it was not requested.
	laterOffset int64
}

const unknownOffset = -1

// comparison is the result of comparing one topic's position with its state.
type comparison struct {
	// loss describes the records that the broker lacks, or is "".
	loss string
	// next holds the new position of each partition that was compared. An EndOffset of 0 removes it.
	next map[int32]PartitionPosition
}

// compareTopic decides whether the broker has lost records of the named topic. Retention,
// compaction and DeleteRecords never lower an end offset or add a record, so they are no loss.
func compareTopic(name string, expected TopicPosition, state topicState, now time.Time) comparison {
	replacement := describeReplacement(name, expected.TopicIdentity, state)
	result := comparison{next: map[int32]PartitionPosition{}}
	for index, position := range expected.Partitions {
		actual, answered := state.partitions[index]
		var loss string
		switch {
		case now.Sub(time.UnixMilli(position.AckedMillis)) > PositionMaxAge:
			position.EndOffset = 0
		case replacement != "":
			// The new topic can have records that were acknowledged since the last check.
			loss, position.EndOffset, position.TimestampVerified = replacement, min(position.EndOffset, actual.endOffset), false
		case state.partitionCount > 0 && index >= state.partitionCount:
			loss, position.EndOffset = fmt.Sprintf("topic %q no longer has partition %d", name, index), 0
		case !answered:
			continue
		case actual.endOffset < position.EndOffset:
			loss = fmt.Sprintf("topic %q partition %d ends before offset %d, but had acknowledged records up to offset %d",
				name, index, actual.endOffset, position.EndOffset-1)
			position.EndOffset = actual.endOffset
		case actual.laterOffset != unknownOffset && actual.laterOffset < position.EndOffset && position.TimestampVerified:
			loss = fmt.Sprintf("topic %q partition %d has a newer record at offset %d, but had acknowledged records up to offset %d",
				name, index, actual.laterOffset, position.EndOffset-1)
			position.EndOffset = actual.laterOffset
		case actual.startOffset >= position.EndOffset:
			position.EndOffset = 0 // retention has removed every acknowledged record
		case actual.laterOffset >= position.EndOffset:
			position.TimestampVerified = true
		}
		result.loss, result.next[index] = cmp.Or(result.loss, loss), position
	}
	return result
}

// describeReplacement returns "" unless state is of another topic than expected, or of none.
func describeReplacement(name string, expected TopicIdentity, state topicState) string {
	differ := func(a, b string) bool { return a != "" && b != "" && a != b }
	switch {
	case differ(expected.ClusterID, state.ClusterID):
		return fmt.Sprintf("the cluster id changed from %s to %s", expected.ClusterID, state.ClusterID)
	case state.isMissing:
		return fmt.Sprintf("topic %q was deleted", name)
	case differ(expected.TopicID, state.TopicID):
		return fmt.Sprintf("topic %q was deleted and recreated: its id changed from %s to %s", name, expected.TopicID, state.TopicID)
	}
	return ""
}

// applyComparison stores result, except for partitions with an acknowledgement after expected was read.
func (t *PositionTracker) applyComparison(name string, expected TopicPosition, generation int64, state topicState, result comparison) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if generation != t.positions.Generation {
		return
	}
	if result.loss != "" {
		t.setLoss(result.loss)
	}
	for index, next := range result.next {
		if t.positions.Topics[name].Partitions[index] == expected.Partitions[index] {
			t.positions.setPartition(name, index, next)
		}
	}
	// Only a leader's answer shows that the identity is that of the topic with the acknowledged records.
	if result.loss != "" {
		t.positions.setIdentity(name, state.TopicIdentity)
	} else if len(state.partitions) > 0 {
		t.positions.setIdentity(name, state.withDefaults(expected.TopicIdentity))
	}
}
