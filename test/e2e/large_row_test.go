package e2e

import (
	"testing"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

// openWithPayloadType returns a shop whose payload column has the given type.
func openWithPayloadType(t *testing.T, payloadType string) *shop.Shop {
	s := shop.Open(t, kafka)
	s.Exec(`ALTER TABLE outbox DROP payload, ADD payload ` + payloadType)
	// lz4 is several times faster than pglz, but not every build of Postgres has it.
	if rig.Value[bool](s.Postgres, `SELECT 'lz4' = ANY (enumvals) FROM pg_settings WHERE name = 'default_toast_compression'`) {
		s.Set("default_toast_compression", "lz4")
	}
	// The walsender sends nothing while it formats a row.
	s.Config = "postgres: {timeout: 60s}\n"
	return s
}

// insertLargeRows commits one transaction with a payload of byteCount bytes for each id.
func insertLargeRows(s *shop.Shop, payloadType string, byteCount int, ids ...string) {
	s.Exec(`INSERT INTO outbox (id, aggregate_type, aggregate_id, payload)
		SELECT id, $2, left(id, 1), repeat(repeat('x', 1000), $3::int / 1000)::`+payloadType+` FROM unnest($1::text[]) id`, ids, s.Aggregate, byteCount)
}

// expectStoredPayload fails unless the letter of the event id holds the payload of its outbox row, and its NULL headers.
func expectStoredPayload(t *testing.T, s *shop.Shop, id string) {
	t.Helper()
	equal(t, "whether the letter holds the row of "+id, rig.Value[bool](s.Postgres, `
		SELECT row_values[1] = id_bytes AND row_values[5] IS NULL AND md5(row_values[7]) = (SELECT md5(payload) FROM outbox WHERE id = $1)
		FROM walpost.dead_letters, convert_to($1, 'UTF8') id_bytes WHERE event_id = id_bytes`, id), true)
}

// 34 MB is just above decoder.LargeRowBytes. The tests with the build tag large use hundreds of MB.
func TestLargeRowIsStoredWholeAndParksItsKey(t *testing.T) {
	s := openWithPayloadType(t, "text")
	s.Config += "kafka: {max_record_size: 1MB}\n"
	s.Relay()
	insertLargeRows(s, "text", 34e6, "a1")
	s.Insert("a2", "b1")
	s.Expect("b1")
	expectStoredPayload(t, s, "a1")
	s.Walpost(0, "dead-letters list", "max_record_size", "parked")
}
