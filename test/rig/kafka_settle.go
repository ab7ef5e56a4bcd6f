package rig

import (
	"context"

	"github.com/twmb/franz-go/pkg/kadm"
)

// WaitSettled waits until no transaction is open on the topics. A broker writes the
// markers only after it has answered the commit, and Read stops short of them.
func (c *KafkaClient) WaitSettled(t T, topics ...string) {
	t.Helper()
	Eventually(t, "transactions to end", func() bool {
		var written int64
		ends, err := c.Admin.ListEndOffsets(context.Background(), topics...)
		ends.Each(func(o kadm.ListedOffset) { written += max(o.Offset, 0) })
		return err == nil && c.Count(t, topics...) >= written
	})
}
