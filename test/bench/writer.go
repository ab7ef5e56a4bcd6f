package main

import (
	"bytes"
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/walpost/walpost/test/rig"
)

// writeJob writes events of about 300 bytes at a fixed rate, never waiting for an answer,
// to Postgres or, if Brokers is set, straight to Kafka. Each holds its number and its time.
type writeJob struct {
	URL, Brokers, Topic string
	Events, Rate        int
}

const stampedPadding = 255

// readStamp finds an event's number and time in a payload, or in a message that holds one.
func readStamp(data []byte) (n int, at time.Time) {
	number := func(name string) int64 {
		_, rest, _ := bytes.Cut(data, []byte(name))
		digits, _, _ := bytes.Cut(rest, []byte(","))
		value, err := strconv.ParseInt(string(digits), 10, 64)
		if err != nil {
			return -1
		}
		return value
	}
	return int(number(`{"n": `)), time.UnixMicro(number(`"at": `))
}

func (j writeJob) run() error {
	// Each write answers once, and never blocks in doing so.
	answers := make(chan error, j.Events)
	connect := j.toPostgres
	if j.Brokers != "" {
		connect = j.toKafka
	}
	write, err := connect(answers)
	pool := hexPool()
	began := time.Now()
	for n := 0; err == nil && n < j.Events; n++ {
		rig.SleepUntil(began.Add(time.Duration(n) * time.Second / time.Duration(j.Rate)))
		err = write(n, pool[n*stride%(poolSize-stampedPadding):][:stampedPadding])
	}
	for n := 0; err == nil && n < j.Events; n++ {
		err = <-answers
	}
	return err
}

type writeFunc func(n int, pad []byte) error

// toPostgres pipelines one transaction for each event. The server reads the time, in the
// statement whose end is the commit.
func (j writeJob) toPostgres(answers chan<- error) (writeFunc, error) {
	ctx := context.Background()
	conn, err := pgconn.Connect(ctx, j.URL)
	if err != nil {
		return nil, err
	}
	if _, err := conn.Prepare(ctx, "put", fmt.Sprintf(`INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload)
		VALUES ('order0', ($1::int %% %d)::text, '%s',
			jsonb_build_object('n', $1::int, 'at', (extract(epoch FROM clock_timestamp()) * 1e6)::bigint, 'pad', $2::text))`, keys, eventType), nil); err != nil {
		return nil, err
	}
	raw, err := conn.Hijack()
	if err != nil {
		return nil, err
	}
	go func() {
		for replies := pgproto3.NewFrontend(raw.Conn, nil); ; {
			switch m, err := replies.Receive(); m := m.(type) {
			case nil:
				answers <- err
				return
			case *pgproto3.ErrorResponse:
				answers <- pgconn.ErrorResponseToPgError(m)
			case *pgproto3.CommandComplete:
				answers <- nil
			}
		}
	}()
	return func(n int, pad []byte) error {
		raw.Frontend.SendBind(&pgproto3.Bind{PreparedStatement: "put", Parameters: [][]byte{[]byte(strconv.Itoa(n)), pad}})
		raw.Frontend.SendExecute(&pgproto3.Execute{})
		raw.Frontend.SendSync(&pgproto3.Sync{})
		return raw.Frontend.Flush()
	}, nil
}

func (j writeJob) toKafka(answers chan<- error) (writeFunc, error) {
	client, err := kgo.NewClient(kgo.SeedBrokers(j.Brokers), kgo.DefaultProduceTopic(j.Topic), kgo.RequiredAcks(kgo.AllISRAcks()),
		kgo.ProducerLinger(0), kgo.DisableIdempotentWrite(), kgo.MaxProduceRequestsInflightPerBroker(5),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.DisableClientMetrics())
	if err != nil {
		return nil, err
	}
	return func(n int, pad []byte) error {
		value := fmt.Appendf(nil, `{"n": %d, "at": %d, "pad": "%s"}`, n, time.Now().UnixMicro(), pad)
		client.Produce(context.Background(), &kgo.Record{Key: []byte(strconv.Itoa(n % keys)), Value: value}, func(_ *kgo.Record, err error) { answers <- err })
		return nil
	}, nil
}
