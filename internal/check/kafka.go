package check

import (
	"context"
	"strings"

	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/sink"
)

// mostTopics keeps an outbox whose rows name thousands from making the report endless.
const mostTopics = 50

func (r *Report) kafka(ctx context.Context, conf *config.Config, topics []string) {
	if len(conf.Kafka.Brokers) == 0 {
		r.note("kafka", Skipped, "no broker is given; pass --kafka to check Kafka too")
		return
	}
	probe, errs := sink.NewProbe(ctx, conf.Kafka)
	if probe == nil {
		for _, err := range errs {
			r.fail("kafka", err)
		}
		return
	}
	defer probe.Close()
	for _, err := range probe.Unanswered {
		r.warn("kafka", err)
	}
	unreachable := probe.Unreachable(ctx)
	for _, err := range unreachable {
		r.fail("kafka", err)
	}
	if len(unreachable) == 0 {
		r.note("kafka", Passed, "every broker answers: %s", strings.Join(probe.Brokers, ", "))
	}
	r.judge("producer", probe.Identity(), "Kafka allows an idempotent producer")
	if conf.Delivery == config.ExactlyOnce && r.systemID != "" {
		id := conf.TransactionalID(r.systemID)
		r.judge("transactions", probe.Transactions(ctx, id), "no ACL denies id %q or topic %q", id, conf.Kafka.CheckpointTopic)
	}
	if err := probe.WeakDefaults(); err != nil {
		r.warn("kafka_replication", err)
	}
	if err := probe.Quota(); err != nil {
		r.warn("kafka_quota", err)
	}
	r.topics(ctx, probe, topics)
}

func (r *Report) topics(ctx context.Context, probe *sink.Probe, topics []string) {
	if len(topics) == 0 {
		r.note("topic", Skipped, "no topic is known yet: none is fixed, and no row could be read that names one")
	}
	for _, name := range topics[:min(len(topics), mostTopics)] {
		finding := probe.Topic(ctx, name)
		if finding.Doubt != nil {
			r.warn("topic", finding.Doubt)
		} else {
			r.judge("topic", finding.Err, "%s", finding.Found)
		}
		if finding.SizeLimit != "" {
			r.note("event_size", Passed, "%s: the size of an event is limited by %s", name, finding.SizeLimit)
		}
	}
	if len(topics) > mostTopics {
		r.note("topic", Skipped, "%d more topics", len(topics)-mostTopics)
	}
}
