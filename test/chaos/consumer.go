package chaos

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/walpost/walpost/test/chaos/checker"
	"github.com/walpost/walpost/test/chaos/ledger"
	"github.com/walpost/walpost/test/rig"
)

const partitionCount = 3

// topicConsumer reads one topic incrementally.
type topicConsumer struct {
	t     rig.T
	kafka *rig.Kafka
	topic string
	// client is nil until the topic has a record.
	client      *kgo.Client
	nextOffsets [partitionCount]int64
}

// readNewRecords adds the records up to the topic's current end offsets to audit.
func (c *topicConsumer) readNewRecords(audit *checker.DeliveryAudit) {
	ctx, cancel := context.WithTimeout(context.Background(), rig.Patience)
	defer cancel()
	var endOffsets kadm.ListedOffsets
	rig.Eventually(c.t, "the end offsets of topic "+c.topic, func() bool {
		var err error
		endOffsets, err = c.kafka.Admin.ListEndOffsets(ctx, c.topic)
		_, topicMissing := endOffsets.Lookup(c.topic, -1)
		return err == nil && (endOffsets.Error() == nil || topicMissing && errors.Is(endOffsets.Error(), kerr.UnknownTopicOrPartition))
	})
	for partition, end := range endOffsets[c.topic] {
		for end.Offset > 0 && c.nextOffsets[partition] < end.Offset {
			for record := range c.pollFetches(ctx).RecordsAll() {
				c.nextOffsets[record.Partition] = record.Offset + 1
				audit.AddRecord(ledger.ConvertRecord(record))
			}
		}
	}
}

func (c *topicConsumer) pollFetches(ctx context.Context) kgo.Fetches {
	if c.client == nil {
		var err error
		c.client, err = kgo.NewClient(kgo.SeedBrokers(strings.Split(c.kafka.Addr(), ",")...), kgo.ConsumeTopics(c.topic),
			kgo.MetadataMinAge(10*time.Millisecond), kgo.FetchMaxWait(200*time.Millisecond), kgo.DisableClientMetrics())
		if err != nil {
			c.t.Fatalf("create a consumer of topic %s: %v", c.topic, err)
		}
	}
	fetches := c.client.PollFetches(ctx)
	if err := fetches.Err(); err != nil {
		c.t.Fatalf("read topic %s: %v", c.topic, err)
	}
	return fetches
}

// resetClient closes the client. The next read starts at offset 0.
func (c *topicConsumer) resetClient() {
	if c.client != nil {
		c.client.Close()
	}
	c.client, c.nextOffsets = nil, [partitionCount]int64{}
}
