package sink

import (
	"context"
	"errors"
	"regexp"

	"github.com/IBM/sarama"

	"github.com/walpost/walpost/internal/config"
)

// ruleFor returns the first rule that covers the topic, or nil.
func ruleFor(rules config.TopicRules, name string) *config.TopicRule {
	matches := func(pattern string) bool {
		matched, _ := regexp.MatchString(`^(?:`+pattern+`)$`, name) // validated with the config
		return matched
	}
	for i, rule := range rules {
		if (rule.Match == "" || matches(rule.Match)) && (rule.Except == "" || !matches(rule.Except)) {
			return &rules[i]
		}
	}
	return nil
}

// checkpointRule creates the checkpoint topic. Small segments let compaction start early;
// 50 MiB is the smallest segment.bytes that Confluent Cloud allows.
var checkpointRule = config.TopicRule{Partitions: 1, Config: map[string]string{"cleanup.policy": "compact", segmentLimitSetting: "52428800"}}

// topicCreator sends CreateTopics requests to the controller, as clusters before KRaft require.
type topicCreator struct {
	kafka        config.Kafka
	controller   string
	brokerCount  int
	validateOnly bool
}

// createTopics returns the result for each topic in rules.
func (c topicCreator) createTopics(ctx context.Context, rules map[string]*config.TopicRule) (map[string]*sarama.TopicError, error) {
	controller, err := dial(ctx, c.kafka, c.controller, c.kafka.Timeout)
	if err != nil {
		return nil, err
	}
	defer controller.close()
	send := func(details map[string]*sarama.TopicDetail) (map[string]*sarama.TopicError, error) {
		response, err := controller.CreateTopics(sarama.NewCreateTopicsRequest(protocol, details, c.kafka.Timeout*2/3, c.validateOnly))
		if err != nil {
			return nil, brokerFault(c.controller, c.kafka, err)
		}
		return response.TopicErrors, nil
	}
	details := map[string]*sarama.TopicDetail{}
	for name, rule := range rules {
		details[name] = c.buildDetail(rule)
	}
	results, err := send(details)
	for name, result := range results {
		if rules[name] != &checkpointRule || !errors.Is(result.Err, sarama.ErrPolicyViolation) && !errors.Is(result.Err, sarama.ErrInvalidConfig) {
			continue
		}
		// The checkpoint topic works with any segment.bytes, which some clusters do not let clients set.
		delete(details[name].ConfigEntries, segmentLimitSetting)
		retried, err := send(map[string]*sarama.TopicDetail{name: details[name]})
		results[name] = retried[name]
		return results, err
	}
	return results, err
}

func (c topicCreator) buildDetail(rule *config.TopicRule) *sarama.TopicDetail {
	detail := &sarama.TopicDetail{NumPartitions: rule.Partitions, ReplicationFactor: rule.Replication, ConfigEntries: map[string]*string{}}
	if rule == &checkpointRule {
		// The broker's default is often a single copy.
		detail.ReplicationFactor = int16(min(3, c.brokerCount))
	}
	for key, value := range rule.Config {
		detail.ConfigEntries[key] = &value
	}
	return detail
}

// create asks for missing topics by their rules. The next lookup finds them.
func (m *metadataLoop) create(ctx context.Context, missing []*topic) {
	if len(missing) == 0 {
		return
	}
	p, rules := m.p, map[string]*config.TopicRule{}
	for _, t := range missing {
		rules[t.name] = t.rule
	}
	creator := topicCreator{kafka: p.opts.Kafka, controller: m.controller, brokerCount: len(p.brokerAddrs()) - len(p.opts.Kafka.Brokers)}
	results, err := creator.createTopics(ctx, rules)
	for _, t := range missing {
		if err != nil {
			p.stall(t, err)
			continue
		}
		f := p.describeFailure(opProduce, t.name, sarama.ErrLeaderNotAvailable)
		if result := results[t.name]; result == nil || errors.Is(result.Err, sarama.ErrNoError) {
			p.opts.Log.Info("created topic", "topic", t.name)
		} else if !errors.Is(result.Err, sarama.ErrTopicAlreadyExists) {
			f = f.withCreationResult(result)
		}
		p.stall(t, f.explain())
	}
}

// warnIfWeak names the first few topics on which an ack means a single copy.
func (m *metadataLoop) warnIfWeak(fresh []*sarama.TopicMetadata) {
	const most = 5
	for _, answer := range fresh {
		if m.weakTopics == most {
			return
		}
		replicas := len(answer.Partitions[0].Replicas)
		if replicas == 1 || m.conn.minInSync(answer.Name) == 1 {
			m.weakTopics++
			m.p.opts.Log.Warn("weak replication: Kafka acknowledges with one copy, so losing one broker can lose events",
				"topic", answer.Name, "replicas", replicas, "fix", replicationRemedy)
		}
	}
}

// minInSync returns the topic's min.insync.replicas, or 0 if it may not be read.
func (c *conn) minInSync(topic string) int {
	count, _ := c.readIntSetting(sarama.TopicResource, topic, "min.insync.replicas")
	return count
}
