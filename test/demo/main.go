// Command demo shows walpost at work between a throwaway Postgres and an
// in-process Kafka-protocol broker. Run it with "make demo".
package main

import (
	"flag"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/walpost/walpost/test/rig"
)

const (
	topic = "outbox.event.order"
	slot  = "walpost"
)

func main() {
	fetch := flag.Bool("fetch", false, "download Postgres even if one is installed")
	flag.Parse()
	rig.Main(func(t *rig.Program) int {
		run(t, *fetch)
		return 0
	})
}

func run(t *rig.Program, fetch bool) {
	heading("Starting throwaway servers")
	pg := rig.StartPostgres(t, rig.PostgresOptions{BinDir: postgresBinDir(t, fetch)})
	broker, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(3, topic))
	if err != nil {
		t.Fatalf("start the broker: %v", err)
	}
	t.Cleanup(broker.Close)
	brokerAddr := broker.ListenAddrs()[0]
	fmt.Printf("  Postgres %d on %s, a Kafka-protocol broker on %s\n", pg.Version, pg.Addr(), brokerAddr)

	heading("Creating the outbox and starting the relay")
	fmt.Printf("  $ walpost init --postgres '%s'\n", pg.URL())
	rig.MustRun(t, "init", "--postgres", pg.URL())
	startRelay := func() *rig.Relay {
		fmt.Printf("  $ walpost run --postgres '%s' --kafka %s\n", pg.URL(), brokerAddr)
		relay := rig.StartRelay(t, rig.Command{Args: []string{"--postgres", pg.URL(), "--kafka", brokerAddr}})
		relay.WaitReady()
		return relay
	}
	relay := startRelay()
	shop := openShop(t, pg, rig.NewKafkaClient(t, brokerAddr))

	heading("Placing orders: each writes a row and its event in one transaction")
	for _, order := range []order{
		{item: "kettle", cents: 3900},
		{item: "teapot", cents: 2450},
		{item: "yacht", cents: 99000000, declined: true},
		{item: "oolong", cents: 1200},
	} {
		shop.place(order)
		shop.showArrivals()
	}
	pg.WaitConfirmed(slot)
	showLag(pg)

	heading("Stopping the relay: orders go on, and the slot keeps their events")
	stop(t, relay)
	for _, order := range []order{
		{item: "cups", cents: 1800},
		{item: "island", cents: 750000000, declined: true},
		{item: "biscuits", cents: 350},
	} {
		shop.place(order)
	}
	showLag(pg)

	heading("Starting it again")
	relay = startRelay()
	shop.showArrivals()
	pg.WaitConfirmed(slot)
	showLag(pg)
	stop(t, relay)

	arrived := slices.Sorted(slices.Values(rig.IDs(shop.kafka.Read(t, topic))))
	if committed := slices.Sorted(slices.Values(shop.committed)); !slices.Equal(arrived, committed) {
		t.Fatalf("committed %v, but Kafka holds %v", committed, arrived)
	}
	heading(fmt.Sprintf("All %d committed events arrived once, and neither rolled-back one did.", len(arrived)))
}

func heading(text string) { fmt.Printf("\n%s\n", text) }

func showLag(pg *rig.Postgres) { fmt.Printf("  slot lag: %d bytes\n", pg.Slot(slot).LagBytes) }

func stop(t *rig.Program, relay *rig.Relay) {
	if code := relay.Stop(); code != 0 {
		t.Fatalf("walpost exited %d on SIGTERM", code)
	}
}
