// Package remedies tests the remedies that walpost prints. Each case provokes an error,
// carries its remedy out, and waits for an event to reach Kafka.
package remedies

import (
	"testing"

	"github.com/walpost/walpost/test/rig"
)

var (
	// kafka is shared by all cases. It creates missing topics with three partitions.
	kafka *rig.Kafka
	// kafkaCA signs the certificates of its TLS listeners. Its plaintext listener has no ACLs.
	kafkaCA *rig.CA
	// sharedCluster holds one database for each case that changes no cluster-wide state.
	sharedCluster *rig.Postgres
)

func TestMain(m *testing.M) {
	rig.Main(func(p *rig.Program) int {
		kafkaCA = rig.NewCA(p)
		kafka = rig.StartKafka(p, rig.KafkaOptions{Links: 16, Security: &rig.KafkaSecurity{CA: kafkaCA}})
		sharedCluster = rig.StartPostgres(p, rig.PostgresOptions{Settings: map[string]string{
			"max_connections": "400", "max_replication_slots": "100", "max_wal_senders": "100", "autovacuum": "off",
		}})
		return m.Run()
	})
}
