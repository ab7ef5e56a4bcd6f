package shop

import (
	"fmt"
	"testing"

	"github.com/walpost/walpost/test/rig"
)

// CreateInCluster is Bare with a new database in a shared cluster. The database is named
// after the Aggregate. Slot names are cluster-wide, so the caller must choose its own.
func CreateInCluster(t *testing.T, kafka *rig.Kafka, cluster *rig.Postgres) *Shop {
	t.Helper()
	t.Parallel()
	aggregate := fmt.Sprintf("shop%d", opened.Add(1))
	pg := cluster.CreateDatabase(t, aggregate)
	return &Shop{Postgres: pg, Kafka: kafka, Aggregate: aggregate, Topic: "outbox.event." + aggregate, URL: pg.URL(), Brokers: kafka.Addr(), t: t}
}
