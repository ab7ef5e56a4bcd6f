package sink

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"

	"github.com/IBM/sarama"

	"github.com/walpost/walpost/internal/config"
)

// Probe asks a cluster whether producing would work. It produces and creates nothing.
type Probe struct {
	// Brokers lists the addresses that the cluster advertises.
	Brokers []string
	// Unanswered holds the failures of the configured brokers tried before one answered.
	Unanswered []error

	kafka      config.Kafka
	conn       *conn
	controller string
	// settings holds some of a broker's, if they may be read.
	settings map[string]string
	// existingTopics is nil until a topic is found missing.
	existingTopics topicIndex
}

// NewProbe logs in to the first configured broker that answers. If none does, it
// returns their errors. The connection lasts until Close or the end of ctx.
func NewProbe(ctx context.Context, kafka config.Kafka) (*Probe, []error) {
	p := &Probe{kafka: kafka, settings: map[string]string{}}
	for _, addr := range kafka.Brokers {
		c, cluster, err := p.greet(ctx, addr)
		if err != nil {
			p.Unanswered = append(p.Unanswered, err)
			continue
		}
		p.conn, p.controller = c, addr
		for _, broker := range cluster.Brokers {
			p.Brokers = append(p.Brokers, broker.Addr())
			if broker.ID() == cluster.ControllerID {
				p.controller = broker.Addr()
			}
		}
		slices.Sort(p.Brokers)
		p.readSettings(ctx, cluster.ControllerID)
		return p, nil
	}
	return nil, p.Unanswered
}

// Close hangs up.
func (p *Probe) Close() { p.conn.close() }

// greet also asks a question, since a listener that wants TLS or SASL accepts the socket.
func (p *Probe) greet(ctx context.Context, addr string) (*conn, *sarama.MetadataResponse, error) {
	c, err := dial(ctx, p.kafka, addr, min(p.kafka.Timeout, lookupTimeout))
	if err != nil {
		return nil, nil, err
	}
	cluster, err := p.describe(c, []string{}) // nil would ask for all topics
	if err != nil {
		c.close()
		return nil, nil, err
	}
	return c, cluster, nil
}

func (p *Probe) describe(c *conn, topics []string) (*sarama.MetadataResponse, error) {
	request := sarama.NewMetadataRequest(protocol, nil)
	request.Topics, request.AllowAutoTopicCreation, request.IncludeTopicAuthorizedOperations = topics, false, true
	response, err := c.GetMetadata(request)
	if err != nil {
		return nil, brokerFault(c.Addr(), p.kafka, err)
	}
	return response, nil
}

// Unreachable returns an error for each advertised broker that does not answer.
func (p *Probe) Unreachable(ctx context.Context) []error {
	errs := make([]error, len(p.Brokers))
	var greetings sync.WaitGroup
	for i, addr := range p.Brokers {
		greetings.Go(func() {
			var c *conn
			c, _, errs[i] = p.greet(ctx, addr)
			c.close()
		})
	}
	greetings.Wait()
	return slices.DeleteFunc(errs, func(err error) bool { return err == nil })
}

// Identity fails if the cluster would give a producer no id.
func (p *Probe) Identity() error {
	response, err := p.conn.InitProducerID(&sarama.InitProducerIDRequest{Version: 4, ProducerID: -1, ProducerEpoch: -1})
	switch {
	case err != nil:
		return brokerFault(p.conn.Addr(), p.kafka, err)
	case errors.Is(response.Err, sarama.ErrNoError), errors.Is(response.Err, sarama.ErrOffsetsLoadInProgress):
		// The second is a new broker's answer to a client that it has authorized.
		return nil
	}
	return identityFault(response.Err)
}

// Transactions fails if the transactional id or its checkpoint topic cannot be used. It
// asks for no producer id, which would fence a running relay.
func (p *Probe) Transactions(ctx context.Context, id string) error {
	found, err := p.conn.FindCoordinator(&sarama.FindCoordinatorRequest{Version: 2, CoordinatorKey: id, CoordinatorType: sarama.CoordinatorTransaction})
	switch {
	case err != nil:
		return brokerFault(p.conn.Addr(), p.kafka, err)
	case errors.Is(found.Err, sarama.ErrTransactionalIDAuthorizationFailed):
		return coordinatorFault(id, found.Err)
	}
	response, err := p.describe(p.conn, []string{p.kafka.CheckpointTopic})
	if err != nil {
		return err
	}
	const needed = 1<<sarama.AclOperationRead | 1<<sarama.AclOperationWrite
	for _, topic := range response.Topics {
		if has := topic.TopicAuthorizedOperations; errors.Is(topic.Err, sarama.ErrTopicAuthorizationFailed) || has > 0 && has&needed != needed {
			return failure{operation: opProduce, name: topic.Name, code: sarama.ErrTopicAuthorizationFailed, isCheckpoint: true}.explain()
		} else if errors.Is(topic.Err, sarama.ErrUnknownTopicOrPartition) {
			return p.validateCreation(ctx, topic.Name, &checkpointRule)
		}
	}
	return nil
}

// Finding is what a probe learned of one topic.
type Finding struct {
	// Found describes a topic that takes records, or will.
	Found string
	// Err is why it would not; Doubt is a risk, or something that could not be told.
	Err, Doubt error
	// SizeLimit names the lowest limit on the size of an event, if the topic's limit can be read.
	SizeLimit string
}

// Topic looks at one topic.
func (p *Probe) Topic(ctx context.Context, name string) Finding {
	response, err := p.describe(p.conn, []string{name})
	if err != nil {
		return Finding{Err: err}
	}
	if len(response.Topics) == 0 {
		return Finding{Err: topicFault(name, sarama.ErrLeaderNotAvailable)}
	}
	topic := response.Topics[0]
	switch operations := topic.TopicAuthorizedOperations; {
	case errors.Is(topic.Err, sarama.ErrUnknownTopicOrPartition):
		return p.missingTopic(ctx, name)
	case !errors.Is(topic.Err, sarama.ErrNoError):
		return Finding{Err: topicFault(name, topic.Err)}
	case operations > 0 && operations&(1<<sarama.AclOperationWrite) == 0: // brokers that do not tell send no bits
		return Finding{Err: topicFault(name, sarama.ErrTopicAuthorizationFailed)}
	case len(topic.Partitions) == 0:
		return Finding{Err: topicFault(name, sarama.ErrLeaderNotAvailable)}
	}
	replicas, minInSync := len(topic.Partitions[0].Replicas), p.conn.minInSync(name)
	for _, part := range topic.Partitions {
		if part.Leader < 0 {
			return Finding{Err: topicFault(name, sarama.ErrLeaderNotAvailable)}
		} else if len(part.Isr) < min(minInSync, len(part.Replicas)) {
			return Finding{Err: topicFault(name, sarama.ErrNotEnoughReplicas)}
		}
	}
	found := fmt.Sprintf("%s: partitions %d, replicas %d", name, len(topic.Partitions), replicas)
	return Finding{Found: found, Doubt: weakness(fmt.Sprintf("topic %q", name), replicas, minInSync), SizeLimit: p.describeSizeLimit(name)}
}

func (p *Probe) describeSizeLimit(topic string) string {
	limit, _ := p.conn.readIntSetting(sarama.TopicResource, topic, batchLimitSetting)
	if limit == 0 {
		return ""
	}
	setting := batchLimitSetting
	if requestLimit, _ := strconv.Atoi(p.settings[requestLimitSetting]); requestLimit > 0 && requestLimit < limit {
		setting, limit = requestLimitSetting, requestLimit
	}
	if recordLimit := int(p.kafka.MaxRecordSize); recordLimit < limit {
		setting, limit = recordLimitSetting, recordLimit
	}
	return fmt.Sprintf("%s=%d", setting, limit)
}

func (p *Probe) missingTopic(ctx context.Context, name string) Finding {
	if rule := ruleFor(p.kafka.CreateTopics, name); rule != nil {
		return Finding{Found: name + ": walpost will create it", Err: p.validateCreation(ctx, name, rule)}
	}
	if p.existingTopics == nil {
		var err error
		if p.existingTopics, err = p.conn.listTopics(); err != nil {
			return Finding{Err: brokerFault(p.conn.Addr(), p.kafka, err)}
		}
	}
	if existing := p.existingTopics.findCollision(name); existing != "" {
		return Finding{Err: failure{name: name}.withCollision(existing).explain()}
	}
	missing := topicFault(name, sarama.ErrUnknownTopicOrPartition)
	switch p.settings["auto.create.topics.enable"] {
	case "true":
		return Finding{Found: name + ": the broker will create it"}
	case "false":
		return Finding{Err: missing}
	}
	return Finding{Doubt: fmt.Errorf("%w, and the broker does not say whether it would create it", missing)}
}

// validateCreation returns the error that creating the topic by rule would have.
func (p *Probe) validateCreation(ctx context.Context, name string, rule *config.TopicRule) error {
	creator := topicCreator{kafka: p.kafka, controller: p.controller, brokerCount: len(p.Brokers), validateOnly: true}
	results, err := creator.createTopics(ctx, map[string]*config.TopicRule{name: rule})
	if result := results[name]; err == nil && result != nil && !errors.Is(result.Err, sarama.ErrNoError) && !errors.Is(result.Err, sarama.ErrTopicAlreadyExists) {
		return failure{name: name, isCheckpoint: rule == &checkpointRule}.withCreationResult(result).explain()
	}
	return err
}

func topicFault(name string, code sarama.KError) error {
	return failure{operation: opProduce, name: name, code: code}.explain()
}

// WeakDefaults returns an error if a topic made with the cluster's defaults would be
// acknowledged with one copy.
func (p *Probe) WeakDefaults() error {
	replicas, _ := strconv.Atoi(p.settings["default.replication.factor"])
	minInSync, _ := strconv.Atoi(p.settings["min.insync.replicas"])
	if len(p.Brokers) == 1 {
		replicas = 1
	}
	return weakness("a topic with the cluster's defaults", replicas, minInSync)
}

// weakness takes 0 for a figure that may not be read.
func weakness(subject string, replicas, minInSync int) error {
	if replicas != 1 && minInSync != 1 {
		return nil
	}
	return weakReplicationFault(subject)
}

// readSettings asks the controller, since a broker describes only itself.
func (p *Probe) readSettings(ctx context.Context, id int32) {
	controller, err := dial(ctx, p.kafka, p.controller, min(p.kafka.Timeout, lookupTimeout))
	if err != nil {
		return
	}
	defer controller.close()
	response, err := controller.DescribeConfigs(&sarama.DescribeConfigsRequest{Version: 2, Resources: []*sarama.ConfigResource{{
		Type: sarama.BrokerResource, Name: strconv.Itoa(int(id)),
		ConfigNames: []string{"auto.create.topics.enable", "default.replication.factor", "min.insync.replicas", requestLimitSetting},
	}}})
	if err != nil || len(response.Resources) == 0 {
		return
	}
	for _, entry := range response.Resources[0].Configs {
		p.settings[entry.Name] = entry.Value
	}
}
