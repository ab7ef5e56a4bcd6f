// Command soak shows that walpost, with default settings, stays within its memory
// through one huge transaction and through a long Kafka outage under load. Run it
// with "make soak". It exits 1 if the memory is exceeded or a consumer finds an
// event lost, invented or out of order.
package main

import (
	"flag"
	"fmt"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/walpost/walpost/test/rig"
)

func main() {
	scenario := flag.String("scenario", "all", "transaction, outage or all")
	events := flag.Int64("events", 5_000_000, "events in the one transaction")
	outage := flag.Duration("outage", 10*time.Minute, "how long Kafka is down")
	rate := flag.Int64("rate", 2000, "events written a second, around and during the outage")
	size := flag.Int("size", 300, "bytes in a payload, roughly")
	megabytes := flag.Float64("max-mb", 100, "resident memory that walpost must stay under, in MB")
	flag.Parse()
	if !slices.Contains([]string{"transaction", "outage", "all"}, *scenario) ||
		*events < 1 || *outage <= 0 || *rate < 1 || *size < 1 || flag.NArg() > 0 {
		fmt.Fprintln(os.Stderr, "-scenario must be transaction, outage or all, figures positive, and only flags are accepted")
		os.Exit(2)
	}

	rig.Main(func(t *rig.Program) int {
		fmt.Printf("payloads of about %d bytes; Postgres %d, 1 broker; %d cores, %s/%s\n",
			*size, rig.PostgresVersion(t), runtime.NumCPU(), runtime.GOOS, runtime.GOARCH)
		kafka := rig.StartKafka(t, rig.KafkaOptions{FullSpeed: true})
		if *scenario != "outage" {
			fmt.Printf("\nOne transaction of %d events\n", *events)
			s := newSite(t, kafka, *size)
			s.hugeTransaction(*events)
			s.conclude(*events, *megabytes)
		}
		if *scenario != "transaction" {
			fmt.Printf("\nKafka down for %s under %d events a second\n", *outage, *rate)
			s := newSite(t, kafka, *size)
			s.conclude(s.kafkaOutage(*outage, *rate), *megabytes)
		}
		if t.Failed() {
			return 1
		}
		fmt.Println("\nPASS")
		return 0
	})
}
