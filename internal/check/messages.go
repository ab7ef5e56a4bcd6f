package check

import (
	"cmp"
	"context"
	"strings"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/postgres"
	"github.com/walpost/walpost/internal/source"
)

// checkMessagePrivileges reports who can publish events as logical messages, if those are read.
func (r *Report) checkMessagePrivileges(ctx context.Context, v *source.Survey) {
	const name = "messages"
	if v.Builder(decoder.Messages) == nil {
		return
	}
	var tableOIDs []uint32
	for _, table := range v.Tables() {
		tableOIDs = append(tableOIDs, table.OID)
	}
	privileges, err := postgres.ReadMessagePrivileges(ctx, v.DB.Pool, tableOIDs)
	switch {
	case err != nil:
		r.warn(name, err)
	case privileges.Public:
		// One transaction, so that the application's calls never fail between the two statements.
		r.warn(name, fault.New(fault.Setup, "every role that can connect to database %q can publish events: PUBLIC can execute pg_logical_emit_message", v.Server.Database).
			Fix("list every role that emits messages in the GRANT, then run as a superuser in that database: "+
				"BEGIN; REVOKE EXECUTE ON FUNCTION %[1]s FROM PUBLIC; GRANT EXECUTE ON FUNCTION %[1]s TO %[2]s; COMMIT;",
				strings.Join(privileges.Signatures, ", "), cmp.Or(strings.Join(privileges.Writers, ", "), "THE_APPLICATION_ROLE")))
	default:
		r.note(name, Passed, "pg_logical_emit_message can be executed by: %s", strings.Join(append(privileges.Callers, "superusers"), ", "))
	}
}
