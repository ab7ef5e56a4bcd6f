package rig

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Broker is one Kafka process. Its addresses and data survive restarts. Only one
// goroutine at a time may start, stop or pause it.
type Broker struct {
	ID int32

	kafka     *Kafka
	dir       string
	listeners map[string]listener
	jvm       *process
}

type listener struct{ protocol, addr, advertised string }

func newBroker(t T, k *Kafka, id int32) *Broker {
	t.Helper()
	b := &Broker{ID: id, kafka: k, dir: tempDir(t, "kafka"), listeners: map[string]listener{}}
	b.addListener(t, plainListener, "PLAINTEXT")
	b.addListener(t, controllerListener, "PLAINTEXT")
	t.Cleanup(func() {
		if log := b.Log(); t.Failed() && log != "" {
			t.Logf("end of the log of Kafka broker %d:\n%s", id, lastLines(log, 30))
		}
		b.Kill()
	})
	return b
}

func (b *Broker) addListener(t T, name, protocol string) {
	t.Helper()
	addr := FreeAddr(t)
	b.listeners[name] = listener{protocol: protocol, addr: addr, advertised: addr}
}

func (b *Broker) configure(t T, properties map[string]string) {
	t.Helper()
	var bound, advertised, protocols []string
	for name, l := range b.listeners {
		bound = append(bound, name+"://"+l.addr)
		advertised = append(advertised, name+"://"+l.advertised)
		protocols = append(protocols, name+":"+l.protocol)
	}
	var text strings.Builder
	fmt.Fprintf(&text, "node.id=%d\nlog.dirs=%s\nlisteners=%s\nadvertised.listeners=%s\nlistener.security.protocol.map=%s\n",
		b.ID, b.dataDir(), strings.Join(bound, ","), strings.Join(advertised, ","), strings.Join(protocols, ","))
	for name, value := range properties {
		fmt.Fprintf(&text, "%s=%s\n", name, value)
	}
	writeFile(t, b.configPath(), text.String())
}

func (b *Broker) launch(t T) {
	t.Helper()
	if b.jvm.running() {
		t.Fatalf("Kafka broker %d is already running", b.ID)
	}
	flags := quickJVM
	if b.kafka.opts.FullSpeed {
		flags = fullSpeedJVM
	}
	var err error
	b.jvm, err = spawnLogged(b.kafka.java(flags, b.dir, "kafka.Kafka", b.configPath()), syscall.SIGKILL, b.logPath())
	must(t, "start Kafka", err)
}

// waitServing waits until the broker lists itself among at least that many live ones.
func (b *Broker) waitServing(t T, live int) {
	t.Helper()
	client, err := kgo.NewClient(kgo.SeedBrokers(b.Addr()))
	must(t, "create a Kafka client", err)
	defer client.Close()
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{} // none; nil would mean all
	retry(t, fmt.Sprintf("wait for Kafka broker %d", b.ID), func(ctx context.Context) error {
		if !b.jvm.running() {
			t.Fatalf("Kafka broker %d exited while starting:\n%s", b.ID, lastLines(b.Log(), 30))
		}
		metadata, err := request.RequestWith(ctx, client.SeedBrokers()[0])
		if err != nil {
			return err
		}
		listed := slices.ContainsFunc(metadata.Brokers, func(m kmsg.MetadataResponseBroker) bool { return m.NodeID == b.ID })
		if !listed || len(metadata.Brokers) < live {
			return fmt.Errorf("it knows %d live brokers", len(metadata.Brokers))
		}
		return nil
	})
}

// Start starts a stopped broker and waits until it serves clients, for which a
// majority of the cluster must be up.
func (b *Broker) Start(t T) {
	t.Helper()
	b.launch(t)
	b.waitServing(t, 1)
}

// Stop shuts the broker down gracefully, handing its partitions over first.
func (b *Broker) Stop(t T) {
	t.Helper()
	b.jvm.signal(syscall.SIGTERM)
	if !b.jvm.wait(Patience) {
		t.Fatalf("Kafka broker %d did not shut down within %s", b.ID, Patience)
	}
}

// Kill ends the broker with SIGKILL.
func (b *Broker) Kill() { b.jvm.kill() }

// Pause freezes the broker with SIGSTOP.
func (b *Broker) Pause() { b.jvm.signal(syscall.SIGSTOP) }

// Resume continues a paused broker.
func (b *Broker) Resume() { b.jvm.signal(syscall.SIGCONT) }

// Addr is the broker's plain listener.
func (b *Broker) Addr() string { return b.listeners[plainListener].addr }

// Log returns the broker's warnings, errors and ACL denials, across restarts.
func (b *Broker) Log() string { return readFile(b.logPath()) }

func (b *Broker) dataDir() string    { return filepath.Join(b.dir, "data") }
func (b *Broker) configPath() string { return filepath.Join(b.dir, "server.properties") }
func (b *Broker) logPath() string    { return filepath.Join(b.dir, "kafka.log") }
