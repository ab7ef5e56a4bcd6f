package source

import (
	"fmt"
	"strings"

	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/store"
	"github.com/walpost/walpost/replication"
)

// FormatInitScript returns InitSQL as a script for a DBA. The script is idempotent, and both a
// superuser and the outbox's owner can run all of it. role may be empty.
func (v *Survey) FormatInitScript(role string) (string, error) {
	steps, err := v.listInitSteps(role)
	if err != nil {
		return "", err
	}
	lines := []string{"-- Run in the outbox's database. Running it again changes nothing.", "", "-- Part 1: for a superuser.",
		"-- Unless the role that runs part 2 is a superuser or owns the database: GRANT CREATE ON DATABASE THE_DATABASE TO THE_OUTBOX_OWNER;"}
	if v.Config.Source == config.SourceWAL {
		lines = append(lines, "-- The server needs wal_level = logical; from Postgres 19, replica is enough.")
		if role != "" {
			lines = append(lines, formatReplicationGrant(role)+";")
		}
	}
	lines = append(lines, "", "-- Part 2: for the outbox's owner or a superuser.")
	if v.IsOutdated() && !v.MayMigrate {
		lines = append(lines, store.MigrationSQL+";")
	}
	for _, step := range steps {
		sql := strings.Join(step.statements, ";\n") + ";"
		if step.condition != "" {
			sql = formatDoBlock("IF " + step.condition + " THEN\n" + sql + "\nEND IF;")
		}
		lines = append(lines, strings.TrimSuffix(sql, ";")+";")
	}
	return strings.Join(lines, "\n"), nil
}

// formatReplicationGrant returns a statement that lets role stream. Run without the privilege
// for that, it raises a warning instead of an error, so that the rest of the script still runs.
func formatReplicationGrant(role string) string {
	alterRole := "ALTER ROLE " + replication.Quote(role) + " REPLICATION;"
	warning := "a superuser must run: " + alterRole + " (on RDS: GRANT rds_replication TO " + replication.Quote(role) + ";)"
	return formatDoBlock(fmt.Sprintf(`IF NOT EXISTS (SELECT FROM pg_roles WHERE rolname = %s AND (rolreplication OR rolsuper)) THEN
%s
END IF;
EXCEPTION WHEN insufficient_privilege THEN
RAISE WARNING USING MESSAGE = %s;`, replication.Literal(role), alterRole, replication.Literal(warning)))
}

// formatDoBlock returns a DO statement for the PL/pgSQL in body, quoted by a tag that body lacks.
func formatDoBlock(body string) string {
	tag := "walpost"
	for strings.Contains(body, "$"+tag+"$") {
		tag += "_"
	}
	return fmt.Sprintf("DO $%s$ BEGIN\n%s\nEND $%[1]s$", tag, body)
}
