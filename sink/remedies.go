package sink

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/IBM/sarama"

	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/fault"
)

// This file chooses the remedy of every Kafka error.

// operation is the purpose of the request that Kafka answered with an error code.
type operation uint8

const (
	// opProduce is Produce, and the Metadata and AddPartitionsToTxn requests that precede it.
	opProduce operation = iota
	// opRead is Fetch and ListOffsets, and the Metadata request that precedes them.
	opRead
	opCreateTopic
	// opInitProducerID is InitProducerId without a transactional id.
	opInitProducerID
	// opCoordinate is any request to find or call the transaction coordinator.
	opCoordinate
)

// failure is an error code together with the operation that returned it.
type failure struct {
	operation operation
	code      sarama.KError
	// name is the topic, or the transactional id for opCoordinate.
	name string
	// message is the broker's description of code, if it sent one.
	message string
	// isCheckpoint is set if name is kafka.checkpoint_topic.
	isCheckpoint bool
	// canPark is set if `dead-letters park` takes the topic's events out of the producer.
	canPark bool
}

// explain returns the cause and its remedy.
func (f failure) explain() error {
	err := f.diagnose()
	if f.canPark {
		return err.Fix("%s; to let other topics flow meanwhile: walpost dead-letters park --topic %s", err.Remedy, f.name)
	}
	return err
}

func (f failure) diagnose() *fault.Error {
	switch f.operation {
	case opInitProducerID:
		return f.diagnoseInitProducerID()
	case opCoordinate:
		return f.diagnoseCoordinator()
	case opCreateTopic:
		return f.diagnoseCreation()
	}
	switch {
	case f.isDenied() && f.isCheckpoint:
		return fault.New(fault.Setup, "Kafka denies access to the checkpoint topic %q", f.name).
			Fix("grant walpost's principal Read and Write on it, and Create if walpost is to create it")
	case f.isDenied() && f.operation == opRead:
		return fault.New(fault.Setup, "Kafka denies reading topic %q", f.name).Fix("grant walpost's principal Read and DescribeConfigs on it")
	case f.isDenied():
		return fault.New(fault.Setup, "Kafka denies access to topic %q", f.name).
			Fix("grant walpost's principal Write on it, and Create if walpost is to create it")
	case f.operation == opRead:
		return fault.New(fault.Outage, "read topic %q: %w", f.name, f.code).Fix("check the topic's brokers")
	case f.hasCode(sarama.ErrUnknownTopicOrPartition) && !f.isCheckpoint:
		return fault.New(fault.Setup, "topic %q does not exist", f.name).Fix("create it, or set kafka.create_topics")
	case f.hasCode(sarama.ErrNotEnoughReplicas, sarama.ErrNotEnoughReplicasAfterAppend):
		return fault.New(fault.Outage, "topic %q has too few in-sync replicas", f.name).Fix("bring its brokers back, or check its min.insync.replicas")
	case f.hasCode(sarama.ErrInvalidTimestamp):
		return fault.New(fault.Setup, "topic %q refuses the time of sending as a timestamp", f.name).
			Fix("synchronise the clocks of walpost's host and the brokers, or %s", timestampRemedy)
	}
	return fault.New(fault.Outage, "topic %q: %w", f.name, f.code).Fix("check the topic's brokers")
}

func (f failure) hasCode(codes ...sarama.KError) bool { return slices.Contains(codes, f.code) }

func (f failure) isDenied() bool {
	return f.hasCode(sarama.ErrTopicAuthorizationFailed, sarama.ErrClusterAuthorizationFailed, sarama.ErrTransactionalIDAuthorizationFailed)
}

func (f failure) diagnoseInitProducerID() *fault.Error {
	err := fault.New(fault.Outage, "Kafka gives no producer id: %w", f.code)
	if f.isDenied() {
		return err.Fix("grant walpost's principal Write on its topics (before Kafka 2.8 also IdempotentWrite on the cluster)")
	}
	return err.Fix("check the Kafka controller")
}

func (f failure) diagnoseCoordinator() *fault.Error {
	err := fault.New(fault.Outage, "transactional id %q: %w", f.name, f.code)
	switch {
	case f.isDenied():
		return err.Fix("grant walpost's principal Write on this transactional id")
	case f.hasCode(sarama.ErrInvalidTransactionTimeout):
		return err.Fix("raise the brokers' transaction.max.timeout.ms to twice kafka.timeout and at least 30000, or lower kafka.timeout and restart")
	}
	return err.Fix("check the brokers of __transaction_state; with fewer than three, lower transaction.state.log.replication.factor and .min.isr")
}

const timestampRemedy = "raise the topic's message.timestamp.before.max.ms or message.timestamp.after.max.ms"

func (f failure) diagnoseCreation() *fault.Error {
	err := fault.New(fault.Setup, "topic %q does not exist and cannot be created: %s", f.name, cmp.Or(f.message, f.code.Error()))
	create, setting := "create it", "the mapping's topic"
	if f.isCheckpoint {
		create, setting = "create it with one partition and cleanup.policy=compact", "kafka.checkpoint_topic"
	}
	switch {
	case f.hasCode(sarama.ErrInvalidTopic):
		return err.Fix("Kafka treats '.' and '_' in topic names as equal: change %s and restart, or delete the other topic if it is unused", setting)
	case f.isDenied():
		return err.Fix("%s, or grant walpost's principal Create on it", create)
	case f.isCheckpoint:
		return err.Fix("%s", create)
	}
	return err.Fix("%s, or correct kafka.create_topics and restart", create)
}

// describeFailure completes a failure on one of the producer's topics.
func (p *Producer) describeFailure(op operation, topic string, code sarama.KError) failure {
	isCheckpoint := p.isCheckpointTopic(topic)
	return failure{operation: op, name: topic, code: code, isCheckpoint: isCheckpoint, canPark: p.opts.CanPark && !isCheckpoint}
}

// withCollision returns the failure that creating the topic has while existingTopic exists.
func (f failure) withCollision(existingTopic string) failure {
	f.operation, f.code, f.message = opCreateTopic, sarama.ErrInvalidTopic, fmt.Sprintf("its name collides with existing topic %q", existingTopic)
	return f
}

// withCreationResult returns the failure of a CreateTopics request.
func (f failure) withCreationResult(result *sarama.TopicError) failure {
	f.operation, f.code = opCreateTopic, result.Err
	if result.ErrMsg != nil {
		f.message = *result.ErrMsg
	}
	return f
}

func (p *Producer) produceFault(topic string, code sarama.KError) error {
	return p.describeFailure(opProduce, topic, code).explain()
}

func readFault(topic string, code sarama.KError) error {
	return failure{operation: opRead, name: topic, code: code}.explain()
}

func identityFault(code sarama.KError) error {
	return failure{operation: opInitProducerID, code: code}.explain()
}

func coordinatorFault(id string, code sarama.KError) error {
	return failure{operation: opCoordinate, name: id, code: code}.explain()
}

func transactionFault(why error) error {
	return fault.New(fault.Outage, "%w: %w", ErrTransaction, why).
		Fix("nothing: the relay starts again from its checkpoint. If it repeats, make sure that no other producer has this transactional id")
}

// brokerFault explains a failure to connect to a broker or to get its answer.
func brokerFault(addr string, kafka config.Kafka, err error) error {
	if fault.RemedyOf(err) != "" {
		return err
	}
	_, badCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	_, garbled := errors.AsType[sarama.PacketDecodingError](err)
	switch {
	case errors.Is(err, sarama.ErrSASLAuthenticationFailed):
		return fault.New(fault.Setup, "Kafka broker %s refused the login: %w", addr, err).
			Fix("correct the credentials under kafka.sasl")
	case errors.Is(err, sarama.ErrUnsupportedSASLMechanism), errors.Is(err, sarama.ErrIllegalSASLState):
		return fault.New(fault.Setup, "Kafka broker %s does not take SASL %s: %w", addr, kafka.SASL.Mechanism, err).
			Fix("set kafka.sasl.mechanism to one that this listener enables")
	case badCertificate:
		return fault.New(fault.Setup, "Kafka broker %s is not trusted: %w", addr, err).
			Fix("give its CA in kafka.tls.ca_file, and reach it by a name in its certificate")
	case notTLS, garbled, errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), strings.Contains(err.Error(), "tls:"):
		return fault.New(fault.Outage, "Kafka broker %s hung up: %w", addr, err).
			Fix("if it is up, make kafka.tls (with a client certificate, if it wants one) and kafka.sasl match this listener")
	}
	return fault.New(fault.Outage, "cannot reach Kafka broker %s: %w", addr, err).
		Fix("start the broker, or correct --kafka or its advertised.listeners")
}

func isClosedByPeer(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

func slowBrokerFault(addr string) error {
	return fault.New(fault.Outage, "Kafka broker %s does not answer", addr).Fix("check the broker, its in-sync replicas and the network")
}

func tokenFault(err error) error {
	return fault.New(fault.Outage, "get an OAuth token for Kafka: %w", err).Fix("check kafka.sasl.token_url, username and password")
}

func openTransactionFault(topic string, partition int32, offset int64) error {
	return fault.New(fault.Outage, "an open transaction hides partition %d of topic %q from offset %d on", partition, topic, offset).
		Fix("try again when its producer has finished or timed out")
}

const replicationRemedy = "use 3 replicas and min.insync.replicas=2"

func weakReplicationFault(subject string) error {
	return fault.New(fault.Setup, "weak replication: %s is acknowledged with one copy, so losing one broker can lose events", subject).
		Fix(replicationRemedy)
}

func formatQuotaRemedy(clientID string) string {
	return fmt.Sprintf("raise or remove the quota (producer_byte_rate, request_percentage) of walpost's principal or of client id %q, with kafka-configs.sh", clientID)
}

// throttleFault explains a produce response with a throttle time.
func throttleFault(addr, clientID string, throttleTime time.Duration) error {
	return fault.New(fault.Outage, "Kafka broker %s throttles walpost for %s because it exceeds a client quota", addr, throttleTime.Round(100*time.Millisecond)).
		Fix("%s; a change applies once the current throttle time has passed", formatQuotaRemedy(clientID))
}

func quotaFault(quota produceQuota, clientID string) error {
	return fault.New(fault.Setup, "a quota limits walpost to %.0f bytes per second on each broker (producer_byte_rate of %s)", quota.bytesPerSecond, quota.entity).
		Fix("if events can arrive faster, %s", formatQuotaRemedy(clientID))
}

// closedOnRecordFault explains a connection that a responsive broker closed on a request
// with one large record, when no readable limit proves that the size was the cause.
func closedOnRecordFault(addr, topic string, e *entry) error {
	return fault.New(fault.Setup, "halted at event %.100q of topic %q: Kafka broker %s answers small requests, but closes the connection on this event's request of %d bytes",
		e.id(), topic, addr, e.requestSize()).
		Fix("raise %s on the brokers, and the request limit of any proxy, to at least %d; or set kafka.max_record_size below %d and restart, which makes the event a dead letter",
			requestLimitSetting, e.requestSize(), e.wireSize())
}

// refusalFault explains a refused record that has not been withdrawn.
func refusalFault(topic string, id []byte, r *refusal) error {
	const deadLetterRemedy = "let dead letters take it: see dead_letters in the config"
	f := fault.New(fault.Setup, "halted at event %.100q, which topic %q refuses: %w", id, topic, r.reason)
	var change string
	switch size, _ := errors.AsType[*sizeError](r.reason); {
	case size != nil && size.setting == recordLimitSetting && size.bytes > int(config.LargestRecordSize):
		return f.Fix(deadLetterRemedy)
	case size != nil && size.setting == recordLimitSetting:
		return f.Fix("raise %s to at least %d and restart, or %s", size.setting, size.bytes, deadLetterRemedy)
	case size != nil:
		change = fmt.Sprintf("raise %s to at least %d", size.setting, size.bytes)
	case r.cause == BadTimestamp:
		change = timestampRemedy
	case r.cause == BadDestination:
		change = "add partitions to the topic if the event names one that it lacks"
	default:
		change = "change the topic so that it takes this event: one without a key needs cleanup.policy=delete"
	}
	return f.Fix("%s (it is offered again every %s), or %s", change, refusalRetry, deadLetterRemedy)
}
