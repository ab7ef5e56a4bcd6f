package apps

import (
	"os"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/walpost/walpost/inbox"
	"github.com/walpost/walpost/test/manual"
	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

const applications = "../../docs/applications.md"

func TestTheManualsSQLChargesAnOrderOnce(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{})
	page := manual.Open(t, applications)
	equal(t, "SQL blocks", len(page.Blocks("sql")), 4)
	s.Config = "mapping: {topic: 'manual.{aggregate_type}'}" // the example has the default topic
	s.Walpost(0, "init")
	s.Relay()
	s.Exec(`CREATE TABLE orders (id bigint, cents int); CREATE TABLE charges (order_id bigint, cents int)`)
	s.Exec(page.Block("Write an event", "sql"))
	record := kafka.WaitRecords(t, 1, "manual.order")[0]
	equal(t, "the record", strings.Join([]string{string(record.Key), rig.Header(record, "type"), rig.Header(record, "tenant"), string(record.Value)}, " "),
		`42 OrderPlaced north {"cents": 1999, "order_id": 42}`)

	s.Exec(page.Block("Create the inbox", "sql"))
	id := rig.Header(record, "id")
	for range 2 {
		s.Exec(page.Block("Apply an event once", "sql"), id, 42, 1999)
	}
	equal(t, "charges", rig.Value[string](s.Postgres, `SELECT string_agg(charges::text, ' ') FROM charges`), "(42,1999)")
	applied, err := inbox.Inbox{Consumer: "payments"}.Apply(t.Context(), s.Pool(), id, func(pgx.Tx) error { return nil })
	must(t, err)
	equal(t, "Go applied what the SQL had", applied, false)

	s.Exec(`INSERT INTO inbox VALUES ('payments', 'old', now() - interval '31 days')`)
	s.Exec(page.Block("Prune the inbox", "sql"))
	equal(t, "ids left", rig.Value[string](s.Postgres, `SELECT string_agg(event_id, ' ') FROM inbox`), id)
}

func TestTheManualsGoComesFromTheExample(t *testing.T) {
	t.Parallel()
	page := manual.Open(t, applications)
	squeeze := func(code string) string { return strings.Join(strings.Fields(code), " ") }
	for heading, program := range map[string]string{"Write an event": "orders", "Apply an event once": "payments"} {
		source, err := os.ReadFile(checkout + "/" + program + "/main.go")
		must(t, err)
		for passage := range strings.SplitSeq(page.Block(heading, "go"), "\n\n") {
			shop.Mentions(t, squeeze(string(source)), squeeze(passage))
		}
	}
}
