package rig

import (
	"context"

	"github.com/twmb/franz-go/pkg/kadm"
)

// SetProduceQuota sets the producer_byte_rate of a client id, or removes it if bytesPerSecond
// is 0, and waits until a broker reports the change.
func (c *KafkaClient) SetProduceQuota(t T, clientID string, bytesPerSecond float64) {
	t.Helper()
	remove := bytesPerSecond == 0
	altered, err := c.Admin.AlterClientQuotas(context.Background(), []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "client-id", Name: &clientID}},
		Ops:    []kadm.AlterClientQuotaOp{{Key: "producer_byte_rate", Value: bytesPerSecond, Remove: remove}},
	}})
	must(t, "alter the quota of "+clientID, err)
	must(t, "alter the quota of "+clientID, altered[0].Err)
	Eventually(t, "client id "+clientID+" to have its new quota", func() bool {
		quotas, err := c.Admin.DescribeClientQuotas(context.Background(), true, []kadm.DescribeClientQuotaComponent{{Type: "client-id", MatchName: &clientID}})
		return err == nil && (len(quotas) == 0) == remove
	})
}
