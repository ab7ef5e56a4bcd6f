package remedies

import (
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/walpost/walpost/test/rig"
)

// brokerFault is a fake broker that fails requests of one type, with errors that a healthy
// real broker does not return.
type brokerFault struct {
	client     *rig.KafkaClient
	isRepaired atomic.Bool
}

// inject points walpost at a fake broker, on which respond answers requests of type key until repair.
func (f *brokerFault) inject(s *scenario, key kmsg.Key, respond func(kmsg.Request) kmsg.Response) {
	s.t.Helper()
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, s.Topic))
	s.requireNoError(err)
	s.t.Cleanup(cluster.Close)
	s.Brokers = cluster.ListenAddrs()[0]
	f.client = rig.NewKafkaClient(s.t, s.Brokers)
	cluster.ControlKey(key.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		if cluster.KeepControl(); f.isRepaired.Load() {
			return nil, nil, false
		}
		return respond(request), nil, true
	})
}

func (f *brokerFault) repair(*scenario) { f.isRepaired.Store(true) }

func (f *brokerFault) verifyDelivery(s *scenario) {
	s.t.Helper()
	s.startRelay()
	s.Insert("z-after-remedy")
	f.client.WaitIDs(s.t, append(s.expectedIDs, "z-after-remedy"), s.Topic)
}

func TestBrokerErrorRemedies(t *testing.T) {
	var produce, fetch, producerID, coordinator, creation brokerFault
	configureExactlyOnce := func(s *scenario) {
		s.Config = fmt.Sprintf("delivery: exactly-once\nkafka: {transactional_id: %s, checkpoint_topic: checkpoints}", s.Aggregate)
	}
	runCases(t, []remedyCase{{
		name: "storage error on produce",
		provoke: func(s *scenario) {
			produce.inject(s, kmsg.Produce, func(request kmsg.Request) kmsg.Response {
				response := request.ResponseKind().(*kmsg.ProduceResponse)
				response.Topics = []kmsg.ProduceResponseTopic{{
					Topic: s.Topic, Partitions: []kmsg.ProduceResponseTopicPartition{{ErrorCode: kerr.KafkaStorageError.Code}},
				}}
				return response
			})
			s.startRelay()
			s.insertExpected("a1")
		},
		command: relayReadyz, cause: "", remedy: "check the topic's brokers",
		apply: produce.repair, verify: produce.verifyDelivery,
	}, {
		name: "storage error on fetch",
		provoke: func(s *scenario) {
			fetch.inject(s, kmsg.Fetch, func(request kmsg.Request) kmsg.Response {
				response := request.ResponseKind().(*kmsg.FetchResponse)
				response.Topics = []kmsg.FetchResponseTopic{{
					Topic: s.Topic, Partitions: []kmsg.FetchResponseTopicPartition{{ErrorCode: kerr.KafkaStorageError.Code, RecordBatches: []byte{}}},
				}}
				return response
			})
			s.startRelay()
			s.insertExpected("a1")
			s.WaitConfirmed(s.slot)
			s.Config = "kafka: {timeout: 3s}"
		},
		command: "verify", cause: "read topic", remedy: "check the topic's brokers",
		apply: inSequence(fetch.repair, func(s *scenario) { s.Config = "" }), verify: fetch.verifyDelivery,
	}, {
		name: "no producer ID",
		provoke: func(s *scenario) {
			producerID.inject(s, kmsg.InitProducerID, func(request kmsg.Request) kmsg.Response {
				response := request.ResponseKind().(*kmsg.InitProducerIDResponse)
				response.ErrorCode = kerr.CoordinatorLoadInProgress.Code
				return response
			})
			s.relay = s.Launch()
			s.relay.WaitLog(`"streaming"`)
			s.insertExpected("a1")
		},
		command: relayReadyz, cause: "Kafka gives no producer id", remedy: "check the Kafka controller",
		apply: producerID.repair, verify: producerID.verifyDelivery,
	}, {
		name: "no transaction coordinator",
		provoke: inSequence(configureExactlyOnce, func(s *scenario) {
			coordinator.inject(s, kmsg.FindCoordinator, func(request kmsg.Request) kmsg.Response {
				response := request.ResponseKind().(*kmsg.FindCoordinatorResponse)
				response.ErrorCode = kerr.CoordinatorNotAvailable.Code
				return response
			})
		}),
		command: relayReadyz, cause: "transactional id", remedy: "check the brokers of __transaction_state",
		apply: coordinator.repair, verify: coordinator.verifyDelivery,
	}, {
		name: "policy rejects the checkpoint topic",
		provoke: inSequence(configureExactlyOnce, func(s *scenario) {
			creation.inject(s, kmsg.CreateTopics, func(request kmsg.Request) kmsg.Response {
				response := request.ResponseKind().(*kmsg.CreateTopicsResponse)
				response.Topics = []kmsg.CreateTopicsResponseTopic{{Topic: "checkpoints", ErrorCode: kerr.PolicyViolation.Code}}
				return response
			})
		}),
		command: relayReadyz, cause: "cannot be created", remedy: "create it with one partition and cleanup.policy=compact",
		apply: func(s *scenario) {
			s.stopRelay() // or it would create the topic as soon as the policy allows it
			creation.repair(s)
			creation.client.CreateTopic(s.t, "checkpoints", 1, "cleanup.policy=compact")
			creation.isRepaired.Store(false)
		},
		verify: creation.verifyDelivery,
	}})
}
