package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/walpost/walpost/test/bench/results"
	"github.com/walpost/walpost/test/rig"
)

// lab holds what is slow to start or to fill, from its first use to the program's end.
type lab struct {
	t        rig.T
	ca       func() *rig.CA
	kafka    func() *rig.Kafka
	network  func() *rig.Network
	registry func() *rig.Registry
	backlogs map[workload]*database
	workers  map[workerKey]*rig.Connect
	warmed   map[string]bool
	machine  string
	slots    int

	// The rest belongs to the present set of flags.
	options
	began    time.Time
	results  results.Set
	failures []string
}

func newLab(t rig.T) *lab {
	l := &lab{t: t, backlogs: map[workload]*database{}, workers: map[workerKey]*rig.Connect{}, warmed: map[string]bool{}}
	l.ca = sync.OnceValue(func() *rig.CA { return rig.NewCA(t) })
	l.network = sync.OnceValue(func() *rig.Network { return rig.StartNetwork(t) })
	l.registry = sync.OnceValue(func() *rig.Registry { return rig.StartRegistry(t) })
	l.kafka = sync.OnceValue(func() *rig.Kafka {
		return rig.StartKafka(t, rig.KafkaOptions{FullSpeed: true, Security: &rig.KafkaSecurity{CA: l.ca()}, Properties: map[string]string{
			// Of the rig's security, only encryption is wanted.
			"authorizer.class.name": "", "listener.name.mtls.ssl.client.auth": "none",
			// The default of 100 kB would hold every producer to the same rate on a long link.
			"socket.receive.buffer.bytes": "-1",
			// Or one run's records would be written to disk during a later run.
			"log.segment.delete.delay.ms": "200",
		}})
	})
	cpus, _ := os.ReadFile("/proc/cpuinfo") // other systems go without the model
	_, model, _ := strings.Cut(string(cpus), "model name\t: ")
	model, _, _ = strings.Cut(model, "\n")
	l.machine = fmt.Sprintf("%d cores of %s, %s, Postgres %d", runtime.NumCPU(), cmp.Or(model, runtime.GOARCH), runtime.GOOS, rig.PostgresVersion(t))
	return l
}

type figure struct {
	measure results.Measure
	value   float64
}

// record prints one run's figures and saves them at once.
func (l *lab) record(scenario, contender, load, settings string, figures ...figure) {
	line := fmt.Sprintf("%-24s %-17s", scenario, contender)
	for _, f := range figures {
		line += fmt.Sprintf(" %8s %s", results.Number(f.value), f.measure)
		l.results.Add(results.Series{
			Key: results.Key{Scenario: scenario, Contender: contender, Measure: f.measure}, Values: []float64{f.value},
			Workload: load + ", compression " + l.compression, Settings: settings, Machine: l.machine, Began: l.began.UTC().Format(time.RFC3339Nano),
		})
	}
	fmt.Println(line)
	must(l.t, l.results.Save(l.resultsFile))
}

// freshTopics creates topics that last as long as t.
func (l *lab) freshTopics(t rig.T, topics []string, partitions int) {
	ctx, admin := context.Background(), l.kafka().Admin
	t.Cleanup(func() {
		_, err := admin.DeleteTopics(ctx, topics...)
		must(t, err)
		rig.Eventually(t, "the topics to vanish", func() bool {
			left, err := admin.ListTopics(ctx)
			return err == nil && !left.Has(topics[0]) && !left.Has(topics[len(topics)-1])
		})
	})
	created, err := admin.CreateTopics(ctx, int32(partitions), -1, nil, topics...)
	must(t, cmp.Or(err, created.Error()))
	rig.Eventually(t, "the topics to have leaders", func() bool {
		ends, err := admin.ListEndOffsets(ctx, topics...)
		return cmp.Or(err, ends.Error()) == nil && len(ends) == len(topics)
	})
}

// settle waits until what the last run left behind, such as a JVM's compiling, has ended.
func (l *lab) settle() {
	const sample, ticksPerSample = 100 * time.Millisecond, 10
	idleTicks := func() (ticks int, err error) {
		stat, _ := os.ReadFile("/proc/stat")
		var skip int
		_, err = fmt.Sscanf(string(stat), "cpu %d %d %d %d", &skip, &skip, &skip, &ticks)
		return ticks, err
	}
	for deadline := time.Now().Add(l.scaledPeriod(3 * time.Second)); time.Now().Before(deadline); {
		before, err := idleTicks()
		time.Sleep(sample)
		if after, _ := idleTicks(); err != nil || after-before >= runtime.NumCPU()*ticksPerSample-2 {
			return
		}
	}
	fmt.Println("(the machine is not idle)")
}

// warm has work done, untimed, for a period if the JVM is new, and for a seventh of it
// if only the scenario is. work gets the time that is left, and returns what it used.
func (l *lab) warm(jvm, scenario string, period time.Duration, work func(left time.Duration) time.Duration) {
	if l.warmed[jvm+" in "+scenario] {
		return
	}
	if l.warmed[jvm] {
		period /= 7
	}
	l.warmed[jvm], l.warmed[jvm+" in "+scenario] = true, true
	period = l.scaledPeriod(period)
	for left := period; left > period/10; {
		left -= work(left)
	}
}
