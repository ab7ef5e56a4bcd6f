package rig

import (
	"cmp"
	"fmt"
	"maps"
	"strconv"
	"strings"
)

// KafkaOptions describes a cluster. The zero value is one broker that creates
// topics on demand, with three partitions.
type KafkaOptions struct {
	// Brokers is 1 or 3. Three replicate every topic with min.insync.replicas=2,
	// and each is also a controller, so any one of them may be down.
	Brokers int
	// Properties override the rig's, such as "auto.create.topics.enable": "false".
	Properties map[string]string
	// Links is how many tests can hold a Link at once.
	Links int
	// FullSpeed runs the JVM as in production, instead of for a quick start.
	FullSpeed bool
	// Security adds authenticated listeners and turns ACLs on.
	Security *KafkaSecurity
	// Version overrides WALPOST_TEST_KAFKA.
	Version string
}

// Kafka is an Apache Kafka cluster in KRaft mode. Its client and Addr use
// plain listeners that no Link or ACL affects.
type Kafka struct {
	*KafkaClient
	// Brokers is indexed by broker id.
	Brokers []*Broker

	opts      KafkaOptions
	javaPath  string
	classPath string
	idleLinks chan *Link
}

const (
	plainListener      = "PLAIN"
	controllerListener = "CONTROLLER"
)

// StartKafka starts a cluster and waits until every broker serves clients.
func StartKafka(t T, opts KafkaOptions) *Kafka {
	t.Helper()
	opts.Version = cmp.Or(opts.Version, KafkaVersion())
	k := &Kafka{opts: opts, classPath: kafkaClassPath(t, opts.Version), idleLinks: make(chan *Link, opts.Links)}
	k.javaPath, _ = javaTool(t, "java")
	for id := range int32(cmp.Or(opts.Brokers, 1)) {
		k.Brokers = append(k.Brokers, newBroker(t, k, id))
	}
	for i := range opts.Links {
		k.idleLinks <- k.newLink(t, "LINK"+strconv.Itoa(i))
	}
	properties := k.properties()
	if opts.Security != nil {
		maps.Copy(properties, k.secure(t))
	}
	maps.Copy(properties, opts.Properties)

	clusterID := kafkaUUID()
	for _, b := range k.Brokers {
		b.configure(t, properties)
		b.format(t, clusterID)
		b.launch(t)
	}
	for _, b := range k.Brokers {
		b.waitServing(t, len(k.Brokers))
	}
	k.KafkaClient = NewKafkaClient(t, k.Addr())
	if opts.Security != nil {
		for user, password := range opts.Security.Users {
			k.SetSCRAMPassword(t, user, password)
		}
	}
	return k
}

// Addr lists the brokers, joined by commas.
func (k *Kafka) Addr() string { return k.addrOf(plainListener) }

func (k *Kafka) addrOf(listener string) string {
	var addrs []string
	for _, b := range k.Brokers {
		addrs = append(addrs, b.listeners[listener].advertised)
	}
	return strings.Join(addrs, ",")
}

func (k *Kafka) properties() map[string]string {
	var voters []string
	for _, b := range k.Brokers {
		voters = append(voters, fmt.Sprintf("%d@%s", b.ID, b.listeners[controllerListener].addr))
	}
	replicas, inSync := strconv.Itoa(len(k.Brokers)), strconv.Itoa(len(k.Brokers)/2+1)
	properties := map[string]string{
		"process.roles":                            "broker,controller",
		"controller.quorum.voters":                 strings.Join(voters, ","),
		"controller.listener.names":                controllerListener,
		"inter.broker.listener.name":               plainListener,
		"num.partitions":                           "3",
		"default.replication.factor":               replicas,
		"min.insync.replicas":                      inSync,
		"offsets.topic.replication.factor":         replicas,
		"offsets.topic.num.partitions":             "1",
		"transaction.state.log.replication.factor": replicas,
		"transaction.state.log.min.isr":            inSync,
		"transaction.state.log.num.partitions":     "1",
		"group.initial.rebalance.delay.ms":         "0",
		"log.cleaner.dedupe.buffer.size":           "4194304",
		"log.index.size.max.bytes":                 "1048576",
		// A dead broker keeps its partitions, and cannot rejoin, until its session expires.
		"broker.heartbeat.interval.ms": "500",
		"broker.session.timeout.ms":    "4000",
		"replica.lag.time.max.ms":      "6000",
		"auto.leader.rebalance.enable": "false",
	}
	if len(k.Brokers) == 1 {
		// Nobody could take over, so a broker starved of CPU must not be fenced.
		properties["broker.session.timeout.ms"] = "9000"
	}
	if !k.opts.FullSpeed {
		properties["num.network.threads"] = "1" // for each listener
		properties["num.io.threads"] = "4"
		properties["background.threads"] = "2"
	}
	return properties
}
