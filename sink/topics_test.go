package sink

import (
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/test/rig"
)

func TestCheckpointTopicIsCreatedUnderAConfigPolicy(t *testing.T) {
	for name, c := range map[string]struct {
		allowsSegmentBytes func(int) bool
		expectedRejections int64
	}{
		"minimum of 50 MiB": {func(segmentBytes int) bool { return segmentBytes >= 52428800 }, 0},
		"not settable":      {func(int) bool { return false }, 1},
	} {
		t.Run(name, func(t *testing.T) {
			const topicName = "checkpoints"
			f := start(t, 1, nil)
			var rejections atomic.Int64
			f.cluster.ControlKey(int16(kmsg.CreateTopics), func(r kmsg.Request) (kmsg.Response, error, bool) {
				f.cluster.KeepControl()
				topic := r.(*kmsg.CreateTopicsRequest).Topics[0]
				allowed := topic.ReplicationFactor == 3
				for _, setting := range topic.Configs {
					if segmentBytes, _ := strconv.Atoi(*setting.Value); setting.Name == "segment.bytes" {
						allowed = allowed && c.allowsSegmentBytes(segmentBytes)
					}
				}
				if allowed {
					return nil, nil, false
				}
				rejections.Add(1)
				response := r.ResponseKind().(*kmsg.CreateTopicsResponse)
				response.Topics = []kmsg.CreateTopicsResponseTopic{{Topic: topic.Topic, ErrorCode: kerr.PolicyViolation.Code}}
				return response, nil, true
			})
			creator := topicCreator{kafka: f.opts.Kafka, controller: f.opts.Kafka.Brokers[2], brokerCount: 6}
			results, err := creator.createTopics(t.Context(), map[string]*config.TopicRule{topicName: &checkpointRule})
			if err != nil || len(f.reader.Partitions(t, topicName)) != 1 || rejections.Load() != c.expectedRejections {
				t.Fatalf("error %v and result %v after %d rejections", err, results[topicName], rejections.Load())
			}
		})
	}
}

func TestMissingTopicsAreLookedUpInOneRequest(t *testing.T) {
	const topicCount = 500
	f := start(t, 1, nil)
	var requestTopicCount atomic.Int64
	f.cluster.ControlKey(int16(kmsg.Metadata), func(r kmsg.Request) (kmsg.Response, error, bool) {
		f.cluster.KeepControl()
		requestTopicCount.Store(int64(len(r.(*kmsg.MetadataRequest).Topics)))
		return nil, nil, false
	})
	for index := range topicCount {
		f.Enqueue(&Record{Topic: "missing" + strconv.Itoa(index)}, Receipt{Acker: f})
	}
	rig.Eventually(t, "missing topics to be reported", func() bool { return len(f.Problems()) == maxProblems })
	requestTopicCount.Store(0)
	rig.Eventually(t, "one request for all missing topics", func() bool { return requestTopicCount.Load() == topicCount })
	f.reader.CreateTopic(t, "missing7", 1)
	f.reader.WaitRecords(t, 1, "missing7")
}
