// Command payments charges each order once, however often its event arrives. It exits
// on any error, and a restart takes up from the last committed offset.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/walpost/walpost/inbox"
)

// order_id is not unique on purpose: only the inbox prevents a second charge.
const schema = `CREATE TABLE IF NOT EXISTS charges (order_id bigint NOT NULL, cents int NOT NULL);`

// remember is well past Kafka's default retention of a week.
const remember = 30 * 24 * time.Hour

type order struct {
	ID    int64 `json:"order_id"`
	Cents int   `json:"cents"`
}

var seen = inbox.Inbox{Consumer: "payments"}

func main() {
	url := flag.String("postgres", "", "`URL` of this service's database")
	brokers := flag.String("kafka", "localhost:9092", "brokers, joined by commas")
	replica := flag.String("replica", "payments-1", "a name that no other running copy has")
	flag.Parse()
	log.Fatal(run(context.Background(), *url, *brokers, *replica))
}

func run(ctx context.Context, url, brokers, replica string) error {
	db, err := pgxpool.New(ctx, url)
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := db.Exec(ctx, schema+seen.DDL()); err != nil {
		return err
	}
	go prune(ctx, db)

	kafka, err := kgo.NewClient(
		kgo.SeedBrokers(strings.Split(brokers, ",")...),
		kgo.ConsumeTopics("outbox.event.order"),
		kgo.ConsumerGroup("payments"),
		// A restart takes its partitions back at once, instead of after a session timeout.
		kgo.InstanceID(replica),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		// An offset is committed only after its event's transaction.
		kgo.AutoCommitMarks(),
		kgo.AutoCommitInterval(time.Second),
	)
	if err != nil {
		return err
	}
	defer kafka.Close()
	for {
		fetches := kafka.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return err
		}
		for record := range fetches.RecordsAll() {
			if err := handle(ctx, db, record); err != nil {
				return fmt.Errorf("partition %d, offset %d: %w", record.Partition, record.Offset, err)
			}
			kafka.MarkCommitRecords(record)
		}
	}
}

func handle(ctx context.Context, db *pgxpool.Pool, record *kgo.Record) error {
	if header(record, "type") != "OrderPlaced" {
		return nil
	}
	var o order
	if err := json.Unmarshal(record.Value, &o); err != nil {
		return err
	}
	applied, err := seen.Apply(ctx, db, header(record, "id"), func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `INSERT INTO charges (order_id, cents) VALUES ($1, $2)`, o.ID, o.Cents)
		return err
	})
	if applied {
		log.Printf("charged order %d", o.ID)
	} else if err == nil {
		log.Printf("skipped a repeat of order %d", o.ID)
	}
	return err
}

func header(record *kgo.Record, name string) string {
	for _, h := range record.Headers {
		if h.Key == name {
			return string(h.Value)
		}
	}
	return ""
}

func prune(ctx context.Context, db *pgxpool.Pool) {
	for ; ; time.Sleep(time.Hour) {
		if _, err := seen.Prune(ctx, db, remember); err != nil {
			log.Print(err)
		}
	}
}
