package apps

import (
	"errors"
	"testing"
	"uuid"

	"github.com/walpost/walpost/outbox"
	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

var errGaveUp = errors.New("the application gave up")

func TestOnlyCommittedEventsReachKafka(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{})
	s.Config = `tables: [outbox, '"Bill ing"."Out""box"']`
	s.Exec(`CREATE SCHEMA "Bill ing"; CREATE ROLE app LOGIN`)
	s.Walpost(0, "init")
	s.Exec(`GRANT USAGE ON SCHEMA "Bill ing" TO app; GRANT INSERT ON outbox, "Bill ing"."Out""box" TO app`)
	s.Relay()

	const awkward = `'); DROP TABLE outbox; -- $1 \ é`
	bare := outbox.Event{AggregateType: s.Aggregate, AggregateID: awkward, Type: "Placed"}
	var ids []string
	eachDriver(t, appURL(s.Postgres, "app"), func(t *testing.T, d driver) {
		equal(t, "a rolled-back write", d.write(outbox.Outbox{}, func(write writeFunc) error {
			must(t, errorOf(write(bare)))
			return errGaveUp
		}), errGaveUp)

		full := bare
		full.ID, full.Payload, full.Headers = uuid.New().String(), []byte(`{"note":"it's \"$2\" \\ é"}`), map[string]string{"tenant": awkward}
		must(t, d.write(outbox.Outbox{}, func(write writeFunc) error { return errorOf(write(full)) }))
		must(t, d.write(outbox.Outbox{Schema: "Bill ing", Table: `Out"box`}, func(write writeFunc) error {
			for _, spoil := range []func(*outbox.Event){
				func(e *outbox.Event) { e.AggregateType = "" },
				func(e *outbox.Event) { e.AggregateID = "" },
				func(e *outbox.Event) { e.Type = "" },
				func(e *outbox.Event) { e.ID = "42" },
				func(e *outbox.Event) { e.Payload = []byte(`{"a":`) },
				func(e *outbox.Event) { e.Headers = map[string]string{"binary": "\xff"} },
			} {
				bad := bare
				spoil(&bad)
				if _, err := write(bad); !errors.Is(err, outbox.ErrInvalid) {
					t.Errorf("writing %+v gave %v", bad, err)
				}
			}
			id, err := write(bare)
			ids = append(ids, full.ID, id)
			return err
		}))
	})

	records := s.Delivered()
	shop.InOrder(t, records, ids)
	for i, r := range records {
		equal(t, "key", string(r.Key), awkward)
		equal(t, "type", rig.Header(r, "type"), "Placed")
		equal(t, "value", string(r.Value), []string{`{"note": "it's \"$2\" \\ é"}`, ""}[i%2])
		equal(t, "tenant", rig.Header(r, "tenant"), []string{awkward, ""}[i%2])
	}
}
