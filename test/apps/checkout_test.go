package apps

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

const (
	checkout   = "../../examples/checkout"
	orderTopic = "outbox.event.order"
)

func TestCheckoutChargesEveryOrderOnceDespiteKills(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{})
	bank := rig.StartPostgres(t, rig.PostgresOptions{})
	bin := t.TempDir()
	if output, err := exec.Command("go", "build", "-race="+strconv.FormatBool(rig.Race), "-ldflags=-s -w", "-o", bin, checkout+"/...").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	start := func(program, sign string, args ...string) *rig.Process {
		p := rig.Command{Binary: filepath.Join(bin, program), Args: args}.Start(t)
		p.WaitLog(sign)
		return p
	}
	startOrders := func() *rig.Process { return start("orders", "placed", "--postgres", s.URL, "--every", "20ms") }
	startPayments := func() *rig.Process {
		return start("payments", "charged", "--postgres", bank.URL(), "--kafka", kafka.Addr())
	}
	link := s.Link()
	s.Walpost(0, "init")
	relay, orders := s.Relay(), startOrders()
	kafka.WaitRecords(t, 1, orderTopic)
	payments := startPayments()

	// The order is inserted, and its event is not.
	killBefore(t, s.Postgres, "outbox", `INSERT INTO "public"."outbox"`, orders)
	orders = startOrders()

	// The event's id is inserted, and its charge is not.
	killBefore(t, bank, "charges", "INSERT INTO charges", payments)
	payments = startPayments()

	// Kafka has stored events, and the relay has not heard so.
	orders.Kill()
	s.WaitConfirmed("walpost")
	stored := kafka.Count(t, orderTopic)
	link.BlackholeReplies()
	orders = startOrders()
	rig.Eventually(t, "an unacknowledged event", func() bool { return kafka.Count(t, orderTopic) > stored })
	relay.Kill()
	link.Restore()
	relay = s.Relay()

	// All three at once, wherever they are.
	for range 2 {
		orders.Kill()
		relay.Kill()
		payments.Kill()
		relay, orders, payments = s.Launch(), startOrders(), startPayments()
	}

	orders.Kill()
	// A commit that was sent just before the kill may still be under way.
	s.Exec(`BEGIN; LOCK orders; COMMIT`)
	s.WaitConfirmed("walpost")
	records := kafka.Count(t, orderTopic)
	rig.Eventually(t, "payments to commit every offset", func() bool { return committed(t) == records })

	placed := rig.Values[string](s.Postgres, `SELECT id || ':' || cents FROM orders ORDER BY id`)
	charged := rig.Values[string](bank, `SELECT order_id || ':' || cents FROM charges ORDER BY order_id`)
	if !slices.Equal(placed, charged) {
		t.Fatalf("%d orders, %d charges:\n%s\n%s", len(placed), len(charged), strings.Join(placed, " "), strings.Join(charged, " "))
	}
	if records <= int64(len(placed)) {
		t.Fatal("Kafka holds no repeat, so the inbox was not put to the test")
	}
	t.Logf("%d orders, %d records in Kafka, %d charges", len(placed), records, len(charged))
}

// killBefore kills a program in the middle of its transaction, at a statement on table.
func killBefore(t *testing.T, pg *rig.Postgres, table, statement string, program *rig.Process) {
	t.Helper()
	lock := pg.Begin()
	lock.Exec("LOCK " + table + " IN SHARE MODE")
	waitBlocked(t, pg, statement)
	program.Kill()
	// Left alone, the server would still run the statement that it has received.
	pg.Exec(`SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND starts_with(query, $1)`, statement)
	lock.Rollback()
}

// committed adds up the offsets of the example's consumer group.
func committed(t *testing.T) (total int64) {
	offsets, err := kafka.Admin.FetchOffsets(t.Context(), "payments")
	must(t, err)
	for _, offset := range offsets.Sorted() {
		total += max(offset.At, 0)
	}
	return total
}
