package cluster

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

// requestLimit is the socket.request.max.bytes of secured.
const requestLimit = "1046528"

func insertSized(s *shop.Shop, id string, payloadBytes int) {
	s.Exec(`INSERT INTO outbox (id, aggregate_type, aggregate_id, payload) VALUES ($1, $2, $3, to_jsonb(repeat('x', $4)))`,
		id, s.Aggregate, id[:1], payloadBytes)
}

func TestRequestsStayBelowTheBrokersRequestLimit(t *testing.T) {
	s := shop.Open(t, secured)
	if rig.JavaPartition("a", 3) == rig.JavaPartition("b", 3) {
		t.Fatal("keys a and b share a partition")
	}
	relay := s.Relay()
	// The events wait for their topic, so both partitions become ready at once.
	insertSized(s, "a1", 600_000)
	insertSized(s, "b1", 600_000)
	relay.WaitUnready("does not exist")
	secured.CreateTopic(t, s.Topic, 3)
	s.Expect("a1", "b1")
	if strings.Contains(secured.Brokers[0].Log(), "size = 120") {
		t.Fatal("the broker rejected a request with both events")
	}
}

func TestRecordAboveTheRequestLimitBecomesADeadLetter(t *testing.T) {
	for _, delivery := range []string{"at-least-once", "exactly-once"} {
		t.Run(delivery, func(t *testing.T) {
			s := shop.Open(t, secured)
			secured.CreateTopic(t, s.Topic, 1, "max.message.bytes=5000000")
			s.Config = fmt.Sprintf("delivery: %s\nkafka: {transactional_id: %s, checkpoint_topic: %s.checkpoints}", delivery, s.Aggregate, s.Topic)
			s.Relay()
			s.Insert("a1")
			insertSized(s, "b1", 2_000_000)
			s.Insert("a2")
			s.Expect("a1", "a2")
			s.Walpost(0, "dead-letters list --json", "b1", "bytes exceed socket.request.max.bytes="+requestLimit)
			s.Walpost(0, "check", "limited by socket.request.max.bytes="+requestLimit)
		})
	}
}

func TestRecordAboveAnUnreadableRequestLimitIsNamed(t *testing.T) {
	s := shop.Open(t, secured)
	secured.CreateTopic(t, s.Topic, 1, "max.message.bytes=5000000")
	allowWrite(t, s.Topic)
	s.Brokers, s.Config = secured.SASLAddr(), "kafka: {"+plainLogin+"}"
	relay := s.Relay()
	insertSized(s, "b1", 2_000_000)
	s.Insert("a1")
	body := relay.WaitUnready("closes the connection on this event's request")
	shop.Mentions(t, body, `"b1"`, "raise socket.request.max.bytes")
	match := regexp.MustCompile(`kafka.max_record_size below (\d+)`).FindStringSubmatch(body)
	if match == nil || strings.Contains(body, "kafka.tls") {
		t.Fatalf("/readyz names no kafka.max_record_size, or names TLS: %s", body)
	}
	recordBytes, _ := strconv.Atoi(match[1])
	relay.Kill()
	s.Config = fmt.Sprintf("kafka: {max_record_size: %dB, %s}", recordBytes-1, plainLogin)
	s.Relay()
	s.Expect("a1")
	s.Walpost(0, "dead-letters list --json", "b1", "max_record_size")
}

func TestTransactionTimeoutAboveTheBrokersLimitIsNamed(t *testing.T) {
	s := shop.Open(t, secured)
	secured.CreateTopic(t, s.Topic, 1)
	const format = "delivery: exactly-once\nkafka: {timeout: %s, transactional_id: %s, checkpoint_topic: %s.checkpoints}"
	s.Config = fmt.Sprintf(format, "2m", s.Aggregate, s.Topic)
	relay := s.Launch()
	relay.WaitUnready("or lower kafka.timeout and restart")
	relay.Kill()
	s.Config = fmt.Sprintf(format, "30s", s.Aggregate, s.Topic)
	s.Relay()
	s.Insert("a1")
	s.Expect("a1")
}

func TestDeniedCreationAndReadingRecoverWithTheNamedACLs(t *testing.T) {
	s := shop.Open(t, secured)
	allowWrite(t, s.Topic)
	s.Brokers, s.Config = secured.SASLAddr(), "kafka: {create_topics: {partitions: 1, replication: 1}, "+plainLogin+"}"
	relay := s.Relay()
	s.Insert("a1")
	shop.Mentions(t, relay.WaitUnready("cannot be created"), "grant walpost's principal Create on it")
	secured.Allow(t, rig.ACL{User: "relay", Topic: s.Topic, Operations: []kadm.ACLOperation{kadm.OpCreate}})
	s.Expect("a1")

	s.Walpost(1, "verify", "grant walpost's principal Read and DescribeConfigs on it")
	secured.Allow(t, rig.ACL{User: "relay", Topic: s.Topic, Operations: []kadm.ACLOperation{kadm.OpRead, kadm.OpDescribeConfigs}})
	s.Walpost(0, "verify")
}
