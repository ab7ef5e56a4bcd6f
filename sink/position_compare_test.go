package sink

import (
	"strings"
	"testing"
	"time"
)

func TestCompareTopic(t *testing.T) {
	now, identity := time.Now(), TopicIdentity{"cluster", "topic"}
	answer := func(id TopicIdentity, start, end, later int64) topicState {
		return topicState{TopicIdentity: id, partitionCount: 2, partitions: map[int32]partitionState{1: {startOffset: start, endOffset: end, laterOffset: later}}}
	}
	const notCompared = -1
	for name, test := range map[string]struct {
		age          time.Duration
		isUnverified bool
		state        topicState
		expectedLoss string
		expectedEnd  int64
	}{
		"unchanged":                     {state: answer(identity, 0, 10, 10), expectedEnd: 10},
		"records of other producers":    {state: answer(identity, 0, 20, 10), expectedEnd: 10},
		"partly expired":                {state: answer(identity, 9, 10, unknownOffset), expectedEnd: 10},
		"wholly expired":                {state: answer(identity, 10, 10, 10)},
		"broker without ids":            {state: answer(TopicIdentity{}, 0, 10, 10), expectedEnd: 10},
		"own timestamps in the future":  {isUnverified: true, state: answer(identity, 0, 10, 3), expectedEnd: 10},
		"no leader":                     {state: topicState{TopicIdentity: identity, partitionCount: 2}, expectedEnd: notCompared},
		"describe denied":               {state: topicState{isDenied: true}, expectedEnd: notCompared},
		"deleted after PositionMaxAge":  {age: PositionMaxAge + time.Hour, state: topicState{isMissing: true}},
		"deleted before PositionMaxAge": {age: PositionMaxAge - time.Hour, state: topicState{isMissing: true}, expectedLoss: "was deleted"},
		"truncated":                     {state: answer(identity, 0, 9, 9), expectedLoss: "ends before offset 9", expectedEnd: 9},
		"truncated and written again":   {state: answer(identity, 0, 20, 4), expectedLoss: "newer record at offset 4", expectedEnd: 4},
		"recreated":                     {state: answer(TopicIdentity{"cluster", "other"}, 0, 2, 0), expectedLoss: "its id changed", expectedEnd: 2},
		"recreated smaller without ids": {state: topicState{partitionCount: 1}, expectedLoss: "no longer has partition 1"},
		"another cluster":               {state: answer(TopicIdentity{"other", "topic"}, 0, 10, 10), expectedLoss: "cluster id changed", expectedEnd: 10},
	} {
		t.Run(name, func(t *testing.T) {
			position := PartitionPosition{EndOffset: 10, AckedMillis: now.Add(-test.age).UnixMilli(), TimestampVerified: !test.isUnverified}
			expected := TopicPosition{identity, map[int32]PartitionPosition{1: position}}
			tracker := PositionTracker{positions: Positions{Topics: map[string]TopicPosition{"t": expected}}.clone()}
			result := compareTopic("t", expected, test.state, now)
			next, compared := result.next[1]
			if !compared {
				next.EndOffset = notCompared
			}
			if (result.loss == "") != (test.expectedLoss == "") || !strings.Contains(result.loss, test.expectedLoss) || next.EndOffset != test.expectedEnd {
				t.Fatalf("loss %q and end offset %d, expected %q and %d", result.loss, next.EndOffset, test.expectedLoss, test.expectedEnd)
			}
			tracker.applyComparison("t", expected, 0, test.state, result)
			if loss := compareTopic("t", tracker.positions.Topics["t"], test.state, now).loss; loss != "" {
				t.Fatalf("the second comparison found %q", loss)
			}
		})
	}
}

func TestMergePositions(t *testing.T) {
	build := func(generation, endOffset int64) Positions {
		p := Positions{Generation: generation}
		p.setPartition("t", 0, PartitionPosition{EndOffset: endOffset})
		return p
	}
	for name, test := range map[string]struct {
		isFirstMerge       bool
		loss, expectedLoss string
		own, stored        Positions
		expected           Positions
	}{
		"stored offset is higher":          {own: build(1, 5), stored: build(1, 9), expected: build(1, 9)},
		"own offset is higher":             {own: build(1, 9), stored: build(1, 5), expected: build(1, 9)},
		"stored before a reported loss":    {own: build(2, 5), stored: build(1, 9), expected: build(2, 5)},
		"loss reported by another process": {loss: "x", own: build(1, 9), stored: build(2, 5), expected: build(2, 5)},
		"unreported loss":                  {loss: "x", own: build(1, 5), stored: build(1, 9), expected: build(1, 5), expectedLoss: "x"},
		"new process":                      {isFirstMerge: true, own: build(0, 9), stored: build(3, 5), expected: build(3, 9)},
		"new process with a loss":          {isFirstMerge: true, loss: "x", own: build(0, 5), stored: build(3, 9), expected: build(3, 5), expectedLoss: "x"},
	} {
		t.Run(name, func(t *testing.T) {
			tracker := PositionTracker{positions: test.own, hasMerged: !test.isFirstMerge, loss: test.loss}
			tracker.Merge(test.stored)
			if merged, loss := tracker.Snapshot(); !merged.Equal(test.expected) || loss != test.expectedLoss {
				t.Fatalf("positions %v and loss %q, expected %v and %q", merged, loss, test.expected, test.expectedLoss)
			}
		})
	}
}
