package sink

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// startTracked returns a fixture with 10 acknowledged records, and a checker that has compared them once.
func startTracked(t *testing.T) (*fixture, *PositionChecker) {
	f := start(t, 1, nil)
	f.TrackPositions(&PositionTracker{})
	f.sendAll(10)
	checker := f.NewPositionChecker()
	t.Cleanup(checker.Close)
	if err := checker.Check(t.Context()); err != nil {
		t.Fatal(err)
	}
	return f, checker
}

func assertNoLoss(t *testing.T, tracker *PositionTracker) {
	t.Helper()
	if positions, loss := tracker.Snapshot(); loss != "" || positions.Topics[testTopic].Partitions[0].EndOffset < 10 {
		t.Fatalf("loss %q and positions %v, expected no loss and an end offset of at least 10", loss, positions)
	}
}

// answerTopicError makes the brokers that isAffected selects return code for testTopic.
func (f *fixture) answerTopicError(code *kerr.Error, isAffected func(node int32) bool) {
	metadata, err := f.reader.Admin.BrokerMetadata(f.t.Context())
	if err != nil {
		f.t.Fatal(err)
	}
	f.cluster.ControlKey(int16(kmsg.Metadata), func(request kmsg.Request) (kmsg.Response, error, bool) {
		f.cluster.KeepControl()
		response := request.ResponseKind().(*kmsg.MetadataResponse)
		for _, b := range metadata.Brokers {
			response.Brokers = append(response.Brokers, kmsg.MetadataResponseBroker{NodeID: b.NodeID, Host: b.Host, Port: b.Port})
		}
		response.Topics = []kmsg.MetadataResponseTopic{{Topic: new(testTopic), ErrorCode: code.Code}}
		return response, nil, isAffected(f.cluster.CurrentNode())
	})
}

func TestStaleMetadataOfOneBrokerIsNoLoss(t *testing.T) {
	f, checker := startTracked(t)
	f.answerTopicError(kerr.UnknownTopicOrPartition, func(node int32) bool { return node == 0 })
	if err := checker.Check(t.Context()); err == nil {
		t.Fatal("the check is complete although the brokers disagree")
	}
	assertNoLoss(t, f.tracker)
}

func TestDeniedTopicIsNoLossAndCompletesTheCheck(t *testing.T) {
	f, checker := startTracked(t)
	f.answerTopicError(kerr.TopicAuthorizationFailed, func(int32) bool { return true })
	if err := checker.Check(t.Context()); err != nil {
		t.Fatal(err)
	}
	assertNoLoss(t, f.tracker)
}

func TestLaggingHighWatermarkIsNoLoss(t *testing.T) {
	for name, test := range map[string]struct {
		errorCode     int16
		responseCount int
	}{
		"OFFSET_NOT_AVAILABLE":     {kerr.OffsetNotAvailable.Code, 100},
		"briefly without an error": {0, 2},
	} {
		t.Run(name, func(t *testing.T) {
			f, checker := startTracked(t)
			f.cluster.ControlKey(int16(kmsg.ListOffsets), func(request kmsg.Request) (kmsg.Response, error, bool) {
				f.cluster.KeepControl()
				test.responseCount--
				response := request.ResponseKind().(*kmsg.ListOffsetsResponse)
				response.Topics = []kmsg.ListOffsetsResponseTopic{{Topic: testTopic, Partitions: []kmsg.ListOffsetsResponseTopicPartition{{ErrorCode: test.errorCode}}}}
				return response, nil, test.responseCount >= 0
			})
			expectedComplete := test.errorCode == 0
			if err := checker.Check(t.Context()); (err == nil) != expectedComplete {
				t.Fatalf("Check returned %v, expected complete: %t", err, expectedComplete)
			}
			assertNoLoss(t, f.tracker)
		})
	}
}

func TestHigherOffsetOfAnotherRelayAfterTheFirstSendIsNoLoss(t *testing.T) {
	f, _ := startTracked(t)
	f.failProduce(kerr.RequestTimedOut, func(nth int64, _ *kmsg.ProduceRequest) bool {
		var stored Positions
		stored.setPartition(testTopic, 0, PartitionPosition{EndOffset: 50})
		f.tracker.Merge(stored)
		return nth == 1
	})
	f.sendAll(1)
	assertNoLoss(t, f.tracker)
}
