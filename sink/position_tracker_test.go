package sink

import "testing"

func buildPositions(topicID string, endOffsets ...int64) (p Positions) {
	for index, endOffset := range endOffsets {
		p.setPartition("t", int32(index), PartitionPosition{EndOffset: endOffset})
	}
	p.setIdentity("t", TopicIdentity{TopicID: topicID})
	return p
}

func TestMergeReplacesPositionsThatWereStored(t *testing.T) {
	for name, test := range map[string]struct{ own, stored, expected Positions }{
		"topic dropped":       {own: buildPositions("a", 5, 7)},
		"partition dropped":   {own: buildPositions("a", 5, 7), stored: buildPositions("a", 0, 7), expected: buildPositions("a", 0, 7)},
		"topic recreated":     {own: buildPositions("a", 5, 7), stored: buildPositions("b", 2), expected: buildPositions("b", 2)},
		"position not stored": {own: buildPositions("a", 5, 9), expected: buildPositions("a", 0, 9)},
		"row unchanged":       {own: buildPositions("a", 5, 9), stored: buildPositions("a", 5, 7), expected: buildPositions("a", 5, 9)},
	} {
		t.Run(name, func(t *testing.T) {
			var tracker PositionTracker
			tracker.Merge(buildPositions("a", 5, 7))
			tracker.positions = test.own
			tracker.Merge(test.stored)
			if merged, _ := tracker.Snapshot(); !merged.Equal(test.expected) {
				t.Fatalf("positions are %v, expected %v", merged, test.expected)
			}
		})
	}
}

func TestMergeDropsPositionsThatThisProcessStored(t *testing.T) {
	var tracker PositionTracker
	tracker.Merge(Positions{})
	tracker.positions = buildPositions("a", 5)
	tracker.MarkStored(tracker.positions)
	tracker.Merge(Positions{})
	if merged, _ := tracker.Snapshot(); len(merged.Topics) != 0 {
		t.Fatalf("positions are %v, expected none", merged)
	}
}
