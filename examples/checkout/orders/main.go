// Command orders places orders, each with its event in the same transaction. It never
// talks to Kafka.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"log"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/walpost/walpost/outbox"
)

const schema = `CREATE TABLE IF NOT EXISTS orders (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, cents int NOT NULL)`

type order struct {
	ID    int64 `json:"order_id"`
	Cents int   `json:"cents"`
}

// events is public.outbox, which `walpost init` creates.
var events outbox.Outbox

func main() {
	url := flag.String("postgres", "", "`URL` of the database with the outbox")
	every := flag.Duration("every", 100*time.Millisecond, "pause between orders")
	flag.Parse()
	log.Fatal(run(context.Background(), *url, *every))
}

func run(ctx context.Context, url string, every time.Duration) error {
	db, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	defer db.Close(ctx)
	if _, err := db.Exec(ctx, schema); err != nil {
		return err
	}
	for ; ; time.Sleep(every) {
		o := order{Cents: 100 + rand.IntN(9900)}
		if err := pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error { return place(ctx, tx, &o) }); err != nil {
			return err
		}
		log.Printf("placed order %d", o.ID)
	}
}

func place(ctx context.Context, tx pgx.Tx, o *order) error {
	if err := tx.QueryRow(ctx, `INSERT INTO orders (cents) VALUES ($1) RETURNING id`, o.Cents).Scan(&o.ID); err != nil {
		return err
	}
	payload, err := json.Marshal(o)
	if err != nil {
		return err
	}
	_, err = events.Write(ctx, tx, outbox.Event{
		AggregateType: "order",
		AggregateID:   strconv.FormatInt(o.ID, 10),
		Type:          "OrderPlaced",
		Payload:       payload,
	})
	return err
}
