package main

import (
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
)

// shape is what a payload is made of.
type shape string

const (
	// flat is {"n": NUMBER, "pad": "HEX"}, as jsonb prints it.
	flat shape = "jsonb"
	// order has more members and nesting, for the scenarios that parse it.
	order  shape = "nested jsonb"
	binary shape = "bytea"

	orderMembers = `, "paid": true, "lines": [{"qty": 1, "sku": "A-17"}, {"qty": 2, "sku": "B-4"}], "total": 42.5, ` +
		`"currency": "EUR", "customer": {"id": 7, "name": "Ada"}`

	keys      = 10_000
	eventType = "OrderPlaced"

	poolSize = 8 << 20
	// stride is a prime that spreads the events' slices over the pool.
	stride = 1_000_003
)

// workload describes events numbered from 0, which are committed in that order.
type workload struct {
	events, size, perTransaction, topics int
	shape                                shape
	// otherRows is how many rows of the same size go to another table for each event.
	otherRows int
	// hasOneKey gives every event the key "0".
	hasOneKey bool
}

func (w workload) countKeys() int {
	if w.hasOneKey {
		return 1
	}
	return keys
}

func (w workload) String() string {
	return fmt.Sprintf("%d events of %d bytes of %s, %d a transaction, topics: %d, other rows an event: %d",
		w.events, w.size, w.shape, w.perTransaction, w.topics, w.otherRows)
}

func (w workload) times(events int) workload {
	w.events = events
	return w
}

func (w workload) topicNames() []string {
	names := make([]string, w.topics)
	for i := range names {
		names[i] = "outbox.event.order" + strconv.Itoa(i)
	}
	return names
}

// Payloads are padded with slices of a random pool. That is quick to write and to
// check, and keeps compression from making them unrealistically cheap.
var (
	randomPool = sync.OnceValue(func() []byte {
		pool := make([]byte, poolSize)
		_, _ = rand.NewChaCha8([32]byte{}).Read(pool) // never fails
		return pool
	})
	hexPool = sync.OnceValue(func() []byte { return hex.AppendEncode(nil, randomPool()[:poolSize/2]) })
)

func (w workload) pool() []byte {
	if w.shape == binary {
		return randomPool()
	}
	return hexPool()
}

// frame returns the text before the number, between it and the padding, and after that.
func (w workload) frame() (head, middle, tail string) {
	if w.shape == order {
		tail = orderMembers
	}
	return `{"n": `, `, "pad": "`, `"` + tail + `}`
}

// payload appends event n's to buf, and also returns its padding. payloadSQL is its twin.
func (w workload) payload(buf []byte, n int) (payload, pad []byte) {
	pad = w.pool()[n*stride%(poolSize-w.size):][:w.size]
	if w.shape == binary {
		return append(buf, pad...), pad
	}
	head, middle, tail := w.frame()
	buf = append(strconv.AppendInt(append(buf, head...), int64(n), 10), middle...)
	pad = pad[:w.size-len(buf)-len(tail)]
	return append(append(buf, pad...), tail...), pad
}

func (w workload) payloadSQL() string {
	slice := fmt.Sprintf("substr(pool, (n::bigint * %d %% %d)::int + 1, ", stride, poolSize-w.size)
	if w.shape == binary {
		return fmt.Sprintf("%s%d)", slice, w.size)
	}
	head, middle, tail := w.frame()
	return fmt.Sprintf("('%s' || n || '%s' || convert_from(%s%d - length(n::text)), 'UTF8') || '%s')::jsonb",
		head, middle, slice, w.size-len(head+middle+tail), tail)
}

// fillSQL creates the procedure that writes the events. An id is as random as a UUID's
// to the index, and ends in the event's number.
func (w workload) fillSQL() string {
	const columns = "(id, aggregate_type, aggregate_id, event_type, payload)"
	rows := func(salt string) string {
		return fmt.Sprintf(`SELECT (left(md5(n || %s), 24) || lpad(to_hex(n), 8, '0'))::uuid, 'order' || n %% %d, (n %% %d)::text, '%s', %s
			FROM generate_series(low, least(low + %d, %d) - 1) n`, salt, w.topics, w.countKeys(), eventType, w.payloadSQL(), w.perTransaction, w.events)
	}
	others := ""
	if w.otherRows > 0 {
		others = fmt.Sprintf("INSERT INTO other %s %s, generate_series(1, %d) i;", columns, rows("'-' || i"), w.otherRows)
	}
	return fmt.Sprintf(`CREATE PROCEDURE fill(pool bytea) LANGUAGE plpgsql AS $$ BEGIN
		SET synchronous_commit = off; SET plan_cache_mode = force_generic_plan; SET jit = off;
		FOR low IN 0..%d - 1 BY %d LOOP
			%s INSERT INTO outbox %s %s;
			COMMIT;
		END LOOP;
		RESET synchronous_commit; RESET plan_cache_mode; RESET jit;
	END $$`, w.events, w.perTransaction, others, columns, rows("''"))
}
