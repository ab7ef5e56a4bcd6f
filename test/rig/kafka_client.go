package rig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// KafkaClient manages topics and reads them back. It uses franz-go, so that no
// fault of the relay's own client can hide itself.
type KafkaClient struct {
	// Admin is for what the methods do not cover.
	Admin *kadm.Client

	opts []kgo.Opt
}

// NewKafkaClient connects to brokers, joined by commas, that may also be fakes.
func NewKafkaClient(t T, addr string) *KafkaClient {
	t.Helper()
	opts := slices.Clip([]kgo.Opt{
		kgo.SeedBrokers(strings.Split(addr, ",")...),
		kgo.MetadataMinAge(10 * time.Millisecond), // also how long kadm caches metadata
		kgo.DisableClientMetrics(),
	})
	admin, err := kadm.NewOptClient(opts...)
	must(t, "create a Kafka client", err)
	t.Cleanup(admin.Close)
	return &KafkaClient{Admin: admin, opts: opts}
}

// CreateTopic creates a topic with the cluster's default replication and configs
// such as "max.message.bytes=1024", and waits until its partitions have leaders.
func (c *KafkaClient) CreateTopic(t T, topic string, partitions int, configs ...string) {
	t.Helper()
	values := map[string]*string{}
	for _, config := range configs {
		name, value, _ := strings.Cut(config, "=")
		values[name] = &value
	}
	_, err := c.Admin.CreateTopic(context.Background(), int32(partitions), -1, values, topic)
	must(t, "create topic "+topic, err)
	c.waitPartitions(t, topic, partitions)
}

// DeleteTopic deletes a topic and waits until a broker has forgotten it.
func (c *KafkaClient) DeleteTopic(t T, topic string) {
	t.Helper()
	_, err := c.Admin.DeleteTopic(context.Background(), topic)
	must(t, "delete topic "+topic, err)
	Eventually(t, "topic "+topic+" to vanish", func() bool { return len(c.Partitions(t, topic)) == 0 })
}

// AlterTopic sets one config of a topic and waits until a broker reports it.
func (c *KafkaClient) AlterTopic(t T, topic, name, value string) {
	t.Helper()
	altered, err := c.Admin.AlterTopicConfigs(context.Background(), []kadm.AlterConfig{{Name: name, Value: &value}}, topic)
	must(t, "alter topic "+topic, err)
	must(t, "alter topic "+topic, altered[0].Err)
	Eventually(t, "topic "+topic+" to have its new "+name, func() bool {
		described, err := c.Admin.DescribeTopicConfigs(context.Background(), topic)
		return err == nil && slices.ContainsFunc(described[0].Configs, func(config kadm.Config) bool {
			return config.Key == name && config.MaybeValue() == value
		})
	})
}

// GrowTopic adds partitions until the topic has that many.
func (c *KafkaClient) GrowTopic(t T, topic string, partitions int) {
	t.Helper()
	grown, err := c.Admin.UpdatePartitions(context.Background(), partitions, topic)
	must(t, "add partitions to "+topic, cmp.Or(err, grown.Error()))
	c.waitPartitions(t, topic, partitions)
}

func (c *KafkaClient) waitPartitions(t T, topic string, partitions int) {
	t.Helper()
	retry(t, "wait for the leaders of "+topic, func(ctx context.Context) error {
		ends, err := c.Admin.ListEndOffsets(ctx, topic)
		if len(ends[topic]) != partitions {
			return cmp.Or(err, fmt.Errorf("it has %d partitions", len(ends[topic])))
		}
		return cmp.Or(err, ends.Error())
	})
}

// Partitions returns a topic's leaders and replicas, or nothing if it is missing.
func (c *KafkaClient) Partitions(t T, topic string) []kadm.PartitionDetail {
	t.Helper()
	var partitions []kadm.PartitionDetail
	retry(t, "describe topic "+topic, func(ctx context.Context) error {
		metadata, err := c.Admin.Metadata(ctx, topic)
		detail := metadata.Topics[topic]
		partitions = detail.Partitions.Sorted()
		if errors.Is(detail.Err, kerr.UnknownTopicOrPartition) {
			return err
		}
		return cmp.Or(err, detail.Err)
	})
	return partitions
}

// WaitInSync waits until every replica of the topic has caught up.
func (c *KafkaClient) WaitInSync(t T, topic string) {
	t.Helper()
	Eventually(t, "the replicas of "+topic+" to catch up", func() bool {
		return !slices.ContainsFunc(c.Partitions(t, topic), func(p kadm.PartitionDetail) bool { return len(p.ISR) < len(p.Replicas) })
	})
}

// MoveLeader makes a broker, which must be a replica, lead a partition.
func (c *KafkaClient) MoveLeader(t T, topic string, partition, broker int32) {
	t.Helper()
	retry(t, fmt.Sprintf("move %s/%d to broker %d", topic, partition, broker), func(ctx context.Context) error {
		now := c.Partitions(t, topic)[partition]
		if now.Leader == broker {
			return nil
		}
		// Kafka elects only the preferred leader, which is the first replica.
		others := slices.DeleteFunc(slices.Clone(now.Replicas), func(id int32) bool { return id == broker })
		assigned, err := c.Admin.AlterPartitionAssignments(ctx, kadm.AlterPartitionAssignmentsReq{topic: {partition: append([]int32{broker}, others...)}})
		if err := cmp.Or(err, assigned.Error()); err != nil {
			return err
		}
		_, err = c.Admin.ElectLeaders(ctx, kadm.ElectPreferredReplica, kadm.TopicsSet{topic: {partition: {}}})
		return cmp.Or(err, fmt.Errorf("broker %d still leads", now.Leader))
	})
}

// RotateLeaders hands each partition of a topic to another in-sync replica.
func (c *KafkaClient) RotateLeaders(t T, topic string) {
	t.Helper()
	for _, p := range c.Partitions(t, topic) {
		inSync := slices.Sorted(slices.Values(p.ISR))
		c.MoveLeader(t, topic, p.Partition, inSync[(slices.Index(inSync, p.Leader)+1)%len(inSync)])
	}
}
