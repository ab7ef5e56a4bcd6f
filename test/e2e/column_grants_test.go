package e2e

import (
	"testing"

	"github.com/walpost/walpost/test/rig"
)

const (
	grantAllColumns  = `GRANT SELECT (id, aggregate_type, aggregate_id, event_type, payload, headers, created_at, n) ON outbox TO pg_monitor`
	revokeFromPublic = `REVOKE ALL ON outbox FROM PUBLIC`
)

func TestColumnGrantsAreDistinguishedFromAttachAndDetach(t *testing.T) {
	const (
		attach = `CREATE TABLE parent (LIKE outbox) PARTITION BY LIST (aggregate_id); ALTER TABLE parent ATTACH PARTITION outbox DEFAULT`
		detach = `ALTER TABLE parent DETACH PARTITION outbox`
		cause  = "under another name"
	)
	runCatalogChanges(t, rig.PostgresVersion(t), []catalogChange{
		{"REVOKE", "all tables with column grants", 14, []string{revokeFromPublic}, ""},
		{"repeated GRANT", "all tables with column grants", 14, []string{grantAllColumns}, ""},
		{"GRANT and REVOKE of columns", "all tables", 14, []string{grantAllColumns, `REVOKE ALL ON outbox FROM pg_monitor`}, ""},
		{"REVOKE, then GRANT", "listed with column grants", 14, inOneTransaction(revokeFromPublic, `GRANT SELECT ON outbox TO pg_monitor`), ""},
		{"attached and detached", "all tables with column grants", 14, []string{attach, detach}, cause},
		{"attached, detached and truncated", "all tables with column grants", 14, []string{attach, detach, `TRUNCATE outbox`}, cause},
		{"attached to a listed table", "listed with column grants", 14, []string{attach, `ALTER PUBLICATION walpost ADD TABLE parent`, detach}, cause},
		{"still attached", "listed with column grants", 14, []string{attach}, cause},
		{"attached and detached without grants", "listed", 14, []string{attach, detach}, cause},
	})
}
