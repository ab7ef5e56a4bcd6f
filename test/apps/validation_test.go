package apps

import (
	"crypto/rand"
	"errors"
	"strings"
	"testing"
	"uuid"

	"github.com/walpost/walpost/inbox"
	"github.com/walpost/walpost/outbox"
	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

func TestInputsAreStoredAsReturnedOrRefusedAsInvalid(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{})
	s.Walpost(0, "init")
	consumer := inbox.Inbox{Consumer: "billing"}
	s.Exec(consumer.DDL())
	valid := outbox.Event{AggregateType: s.Aggregate, AggregateID: "1", Type: "Placed"}

	// Postgres decides which payloads are valid.
	payloadIsValid := map[string]bool{}
	for _, payload := range []string{
		`"\u0000"`, `{"\u0000": 1}`, `"\\u0000"`, `"\ud800"`, `"\udc00\ud800"`, `"\ud83d\ude00"`, "\"\xff\"", `{"a": 1, "a": 2}`, `1 2`, ` `,
		`1e131071`, `1e131072`, `-0.01E+131073`, `10e131071`, `1e-16383`, `1.0e-16383`, `0e-16384`, `0e200000`, `0e2000000000`, `1e99999999999999999999`,
		strings.Repeat("[", 10000) + strings.Repeat("]", 10000), strings.Repeat("[", 100000) + strings.Repeat("]", 100000),
	} {
		_, err := s.Pool().Exec(t.Context(), `SELECT $1::text::jsonb`, payload)
		payloadIsValid[payload] = err == nil
	}

	eachDriver(t, appURL(s.Postgres, "postgres"), func(t *testing.T, d driver) {
		// checkWrite also fails if the transaction is aborted.
		checkWrite := func(event outbox.Event, isValid bool) (id string) {
			t.Helper()
			var writeErr error
			err := d.write(outbox.Outbox{}, func(write writeFunc) error {
				id, writeErr = write(event)
				return errorOf(write(valid))
			})
			if err != nil || isValid && writeErr != nil || !isValid && !errors.Is(writeErr, outbox.ErrInvalid) {
				t.Errorf("event %.40q, valid=%t: write error %v, transaction error %v", event, isValid, writeErr, err)
			}
			return id
		}
		for _, format := range []func(string) string{
			strings.ToUpper,
			func(id string) string { return "urn:uuid:" + id },
			func(id string) string { return "{" + id + "}" },
			func(id string) string { return strings.ReplaceAll(id, "-", "") },
		} {
			event, expected := valid, uuid.New().String()
			event.ID = format(expected)
			if id := checkWrite(event, true); id != expected || !rig.Value[bool](s.Postgres, `SELECT EXISTS (SELECT FROM outbox WHERE id::text = $1)`, id) {
				t.Errorf("ID %q: Write returned %q, expected the stored id %q", event.ID, id, expected)
			}
		}
		for _, text := range []string{"a\x00", "a\xff"} {
			events := []outbox.Event{valid, valid, valid, valid, valid}
			events[0].AggregateType, events[1].AggregateID, events[2].Type = text, text, text
			events[3].Headers, events[4].Headers = map[string]string{text: "v"}, map[string]string{"k": text}
			for _, event := range events {
				checkWrite(event, false)
			}
		}
		for payload, isValid := range payloadIsValid {
			event := valid
			event.Payload = []byte(payload)
			checkWrite(event, isValid)
		}

		var oversized strings.Builder
		for range 400 {
			oversized.WriteString(rand.Text())
		}
		for _, id := range []string{"", "a\x00", "a\xff", oversized.String()} {
			if applied, err := d.apply(consumer, id, func(execFunc) error { return nil }); applied || !errors.Is(err, inbox.ErrInvalidID) {
				t.Errorf("inbox id %.20q: applied=%t, error %v", id, applied, err)
			}
		}
	})
}
