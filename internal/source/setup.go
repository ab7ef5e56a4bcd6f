package source

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/store"
	"github.com/walpost/walpost/replication"
)

// OutboxSQL creates the standard outbox table. It has no poller's mark and no
// index beside the key: nothing reads it but the WAL.
func OutboxSQL(table string) string {
	return `CREATE TABLE IF NOT EXISTS ` + table + ` (
    id             uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    aggregate_type text NOT NULL,
    aggregate_id   text NOT NULL,
    event_type     text NOT NULL,
    payload        jsonb,
    headers        jsonb,
    created_at     timestamptz NOT NULL DEFAULT now()
)`
}

// SetupSQL returns the statements that create what the survey lacks: outbox tables,
// the walpost schema or the migration that the role may run, and the publication, but never the slot.
func (v *Survey) SetupSQL() ([]string, error) { return v.InitSQL("") }

// setupStep is a group of statements that creates one object or grants one set of privileges.
type setupStep struct {
	// condition is SQL that is true until the statements have run. It is empty if they are idempotent.
	condition  string
	statements []string
}

func (v *Survey) listSetupSteps() (steps []setupStep, err error) {
	names, err := v.TableNames()
	if err != nil {
		return nil, err
	}
	polls := v.Config.Source == config.SourcePoll
	for i, o := range v.Outboxes {
		if o.Table == nil {
			sql := []string{OutboxSQL(names[i])}
			if polls {
				sql = append(sql, pollingSQL(names[i])...)
			}
			// IF NOT EXISTS alone needs CREATE on the schema even if the table exists.
			steps = append(steps, setupStep{"to_regclass(" + replication.Literal(names[i]) + ") IS NULL", sql})
		}
	}
	if v.Access == store.Absent {
		steps = append(steps, setupStep{store.IsSchemaAbsentSQL, store.SchemaSQL})
	}
	if v.MayMigrate {
		steps = append(steps, setupStep{statements: []string{store.MigrationSQL}})
	}
	if name := v.Config.Postgres.Publication; v.Publication == nil && !polls {
		steps = append(steps, setupStep{"NOT EXISTS (SELECT FROM pg_publication WHERE pubname = " + replication.Literal(name) + ")",
			[]string{replication.CreatePublicationSQL(name, names)}})
	}
	return steps, nil
}

// TableNames returns each outbox's quoted name, as configured where it does not exist.
func (v *Survey) TableNames() (names []string, err error) {
	for _, o := range v.Outboxes {
		if o.Table != nil {
			names = append(names, o.Table.SQL())
			continue
		}
		schema, name, err := replication.SplitName(o.Config.Name)
		if err != nil {
			return nil, err
		}
		names = append(names, replication.Quote(slices.DeleteFunc([]string{schema, name}, func(s string) bool { return s == "" })...))
	}
	return names, nil
}

// RepairSQL returns the statements after which an existing publication sends every
// insert of every outbox.
func (v *Survey) RepairSQL() (sql []string) {
	for _, o := range v.Outboxes {
		if v.Publication != nil && o.Table != nil {
			sql = append(sql, v.Publication.Repairs(o.Table, o.Membership)...)
		}
	}
	return sql
}

// setupLock keeps two first starts from creating the same things: "walpost" in ASCII.
const setupLock = 0x77616c706f7374

// Apply runs the statements that plan returns, in one transaction, and returns them
// with a survey of the result. plan sees a survey taken under the lock.
func (s Source) Apply(ctx context.Context, plan func(*Survey) ([]string, error)) (v *Survey, sql []string, err error) {
	err = s.DB.InTransaction(ctx, func(tx *replication.DB) error {
		if _, err := tx.Exec(ctx, fmt.Sprintf("SET LOCAL lock_timeout = '10s'; SELECT pg_advisory_xact_lock(%d)", setupLock)); err != nil {
			return err
		}
		if v, err = s.Survey(ctx, nil); err != nil {
			return err
		}
		if sql, err = plan(v); err != nil {
			return err
		}
		for _, statement := range sql {
			if _, err := tx.Exec(ctx, statement); err != nil {
				return setupFault(statement, err)
			}
		}
		return nil
	})
	if err == nil && len(sql) > 0 {
		v, err = s.Survey(ctx, nil)
	}
	return v, sql, err
}

func setupFault(statement string, err error) error {
	wrapped := fmt.Errorf("%s: %w", firstLine(statement), err)
	if !replication.HasCode(err, replication.CodeInsufficientPrivilege) {
		return wrapped
	}
	return fault.New(fault.Setup, "%w", wrapped).
		Fix("have a DBA run it; `walpost init --print` gives all the SQL. Doing it here needs CREATE on the database and ownership of the outbox")
}

// RequireWritable fails unless the role can write the walpost schema, without which
// a lost slot could not be told from a first start.
func (v *Survey) RequireWritable(action string) error {
	if v.Access == store.Writable {
		return nil
	}
	return fault.New(fault.Setup, "role %q cannot write the walpost schema, so it cannot %s", v.Server.Role, action).
		Fix("%s;", strings.Join(store.GrantSQL(v.Server.Role), "; "))
}

// CreateSchema creates the walpost schema if there is none.
func (s Source) CreateSchema(ctx context.Context) (*Survey, error) {
	v, _, err := s.Apply(ctx, func(v *Survey) ([]string, error) {
		if v.Access == store.Absent {
			return store.SchemaSQL, nil
		}
		return nil, nil
	})
	return v, err
}

// Migrate takes the schema to the current format, if the role may.
func (s Source) Migrate(ctx context.Context) error {
	_, _, err := s.Apply(ctx, func(v *Survey) ([]string, error) {
		if v.MayMigrate {
			return []string{store.MigrationSQL}, nil
		}
		return nil, nil
	})
	return err
}

// Summarise returns a line for each statement that a user should hear of.
func Summarise(sql []string) (lines []string) {
	for _, statement := range sql {
		if !slices.Contains(store.SchemaSQL[1:], statement) {
			lines = append(lines, firstLine(statement))
		}
	}
	return lines
}

func firstLine(statement string) string {
	line, _, _ := strings.Cut(statement, "\n")
	return strings.TrimPrefix(strings.TrimSuffix(line, " ("), "DO $$ -- ")
}
