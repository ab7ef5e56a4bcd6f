package main

import (
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/walpost/walpost/test/rig"
)

const usualPartitions = 6

// link is how a contender reaches both servers. The zero value is plain loopback.
type link struct {
	tls       bool
	roundTrip time.Duration
}

// heat is one run of one contender, with a slot name and empty topics of its own.
type heat struct {
	*lab
	t    rig.T
	db   *database
	slot string
	link link
	// binary is the walpost that this run starts.
	binary string
}

func (l *lab) newHeat(t rig.T, db *database, partitions int) *heat {
	if partitions > 0 {
		l.freshTopics(t, db.topicNames(), partitions)
	}
	return &heat{lab: l, t: t, db: db, slot: l.slotName(t, db), binary: l.binary}
}

func (h *heat) copyBacklog() {
	h.db.Exec("SELECT pg_copy_logical_replication_slot($1, $2)", masterSlot, h.slot)
}

func (h *heat) url() string {
	if !h.link.tls {
		return h.db.URL()
	}
	return h.db.URLWith(rig.URLOptions{Params: map[string]string{"sslmode": "verify-full", "sslrootcert": h.ca().File}})
}

func (h *heat) brokers() string {
	if h.link.tls {
		return h.kafka().MutualTLSAddr()
	}
	return h.kafka().Addr()
}

// place is where the contender runs; nil is here.
func (h *heat) place() *rig.Network {
	if h.link.roundTrip == 0 {
		return nil
	}
	return h.network()
}

// inKafka counts offsets. Asking the contender would add to the CPU time under test.
func (h *heat) inKafka() int64 { return h.kafka().Count(h.t, h.db.topicNames()...) }

// walpost returns a command with more YAML than the defaults, and these arguments.
func (h *heat) walpost(config string, args ...string) rig.Command {
	layers := []string{"postgres: {publication: " + publication + "}", "kafka: {compression: " + h.compression + "}", config, h.yaml}
	if h.link.tls {
		layers = append(layers, "kafka: {tls: {ca_file: "+h.ca().File+"}}")
	}
	merged := &yaml.Node{Kind: yaml.MappingNode}
	for _, layer := range layers {
		var document yaml.Node
		must(h.t, yaml.Unmarshal([]byte(layer), &document))
		for _, root := range document.Content {
			overlay(merged, root)
		}
	}
	text, err := yaml.Marshal(merged)
	must(h.t, err)
	return rig.Command{Binary: h.binary, Args: args, Config: string(text), Network: h.place(),
		Env: append(h.env.pairs(), "WALPOST_POSTGRES="+h.url(), "WALPOST_KAFKA="+h.brokers(), "WALPOST_SLOT="+h.slot)}
}

// overlay merges one YAML mapping into another, whose values it beats.
func overlay(base, top *yaml.Node) {
	for pair := range slices.Chunk(top.Content, 2) {
		i := 0
		for i < len(base.Content) && base.Content[i].Value != pair[0].Value {
			i += 2
		}
		switch {
		case i == len(base.Content):
			base.Content = append(base.Content, pair...)
		case base.Content[i+1].Kind == yaml.MappingNode && pair[1].Kind == yaml.MappingNode:
			overlay(base.Content[i+1], pair[1])
		default:
			base.Content[i+1] = pair[1]
		}
	}
}

// relay starts "walpost run".
func (h *heat) relay(config string, args ...string) *runner {
	launched := time.Now()
	relay := rig.StartRelay(h.t, h.walpost(config, args...))
	r := h.running(relay.Process, launched)
	r.settings = h.walpostSettings()
	r.stop = func() {
		if code := relay.Stop(); code != 0 {
			h.t.Fatalf("walpost exited %d on SIGTERM", code)
		}
	}
	return r
}

func (h *heat) walpostSettings() string { return strings.TrimSpace(h.yaml + " " + h.env.String()) }

// start starts a program that ends by itself.
func (h *heat) start(cmd rig.Command) *runner {
	launched := time.Now()
	return h.running(cmd.Start(h.t), launched)
}

func (h *heat) running(p *rig.Process, launched time.Time) *runner {
	return &runner{t: h.t, process: p, launched: launched, cpu: p.CPUTime, peakRSS: p.PeakRSS, check: func() {
		if !p.Running() {
			h.t.Fatalf("the contender exited %d", p.WaitExit())
		}
	}}
}

// awaitSlot waits until the contender streams.
func (h *heat) awaitSlot(r *runner) {
	rig.Eventually(h.t, "the slot to be taken", func() bool {
		r.check()
		return h.db.Slot(h.slot).Active
	})
}
