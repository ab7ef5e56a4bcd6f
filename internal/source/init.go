package source

import (
	"context"
	"slices"

	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/store"
	"github.com/walpost/walpost/replication"
)

// Blank returns the survey of an empty database, without connecting.
func (s Source) Blank() *Survey {
	v := &Survey{Source: s}
	for _, table := range s.Config.Tables {
		v.Outboxes = append(v.Outboxes, Outbox{Config: table})
	}
	if len(v.Outboxes) == 0 && s.Config.Messages.Prefix == "" {
		v.Outboxes = []Outbox{{Config: config.Table{Name: config.DefaultTable}}}
	}
	return v
}

// InitSQL is SetupSQL and, if a role is named, the grants that its relay needs in this database.
func (v *Survey) InitSQL(role string) (sql []string, err error) {
	steps, err := v.listInitSteps(role)
	for _, step := range steps {
		sql = append(sql, step.statements...)
	}
	return sql, err
}

func (v *Survey) listInitSteps(role string) ([]setupStep, error) {
	steps, err := v.listSetupSteps()
	if err != nil || role == "" {
		return steps, err
	}
	names, _ := v.TableNames()
	privileges := "SELECT"
	if v.Config.Source == config.SourcePoll {
		privileges += ", UPDATE"
	}
	for i, o := range v.Outboxes {
		var sql []string
		schema, _, _ := replication.SplitName(o.Config.Name)
		if o.Table != nil {
			schema = o.Table.Schema
		}
		if schema != "" && schema != "public" {
			sql = append(sql, "GRANT USAGE ON SCHEMA "+replication.Quote(schema)+" TO "+replication.Quote(role))
		}
		sql = append(sql, "GRANT "+privileges+" ON "+names[i]+" TO "+replication.Quote(role))
		steps = append(steps, setupStep{statements: sql})
	}
	// The outbox's owner cannot grant anything on a walpost schema that another role created.
	return append(steps, setupStep{store.FormatLacksGrantsSQL(role), store.GrantSQL(role)}), nil
}

// CheckFresh fails if setting up would paper over a gap or another relay's slot.
func (v *Survey) CheckFresh(ctx context.Context) error {
	if err := v.CheckOwnership(ctx); err != nil {
		return err
	}
	if gap := v.Gap(""); gap != nil {
		return gap.Fault()
	}
	if v.Slot != nil {
		return v.CheckPublication()
	}
	return nil
}

// UpdateSources makes an idle slot carry what is now configured, and returns the
// statements that it ran. The publication and the slot's row change in one transaction.
func (s Source) UpdateSources(ctx context.Context) (updated *Survey, done []string, err error) {
	err = s.DB.InTransaction(ctx, func(tx *replication.DB) error {
		s.DB = tx
		updated, done, err = s.Apply(ctx, func(v *Survey) ([]string, error) {
			if err := v.checkUpdatable(ctx); err != nil {
				return nil, err
			}
			sql, err := v.SetupSQL()
			if err != nil {
				return nil, err
			}
			removals, err := v.removalSQL(ctx)
			return slices.Concat(sql, v.RepairSQL(), removals), err
		})
		if err != nil {
			return err
		}
		return updated.redefine(ctx)
	})
	return updated, done, err
}

// redefine stores the configured sources. Rows already in an added table are never sent.
func (v *Survey) redefine(ctx context.Context) error {
	var recorded store.Sources
	if v.Row != nil {
		recorded = v.Row.Sources
	}
	sources := v.Sources(recorded.SystemID)
	if err := v.Store().Redefine(ctx, sources); err != nil || v.Polled() {
		return err
	}
	added := slices.DeleteFunc(sources.Tables, func(table store.Table) bool {
		return slices.ContainsFunc(recorded.Tables, func(old store.Table) bool { return old.OID == table.OID })
	})
	return v.Store().SetBaseline(ctx, added, store.SkipRows)
}

func (v *Survey) checkUpdatable(ctx context.Context) error {
	name := v.Config.Postgres.Slot
	if err := v.CheckSlot(); err != nil {
		return err
	}
	if err := v.RequireWritable("record the slot's sources"); err != nil && v.Access != store.Absent {
		return err
	}
	if v.Row != nil && v.Row.Sources.Publication != v.Config.Postgres.Publication {
		return v.CheckOwnership(ctx)
	}
	if gap := v.Gap(""); gap != nil {
		return gap.Fault()
	}
	switch polls := v.Config.Source == config.SourcePoll; {
	case polls && v.Polled():
	case polls || v.Row != nil && v.Row.Sources.Stage != store.Streaming:
		return fault.New(fault.Usage, "slot %q is in the middle of its first start, or was set up for another source", name).
			Fix("let `walpost run` reach the stream with the old tables first")
	case v.Slot == nil:
		return fault.New(fault.Usage, "slot %q does not exist, so it has no sources to update", name).Fix("run `walpost init` or `walpost run`")
	case v.Slot.ActivePID != 0:
		return fault.New(fault.Setup, "slot %q is in use, and its relay would skip the new sources' events", name).Fix("stop every relay of this slot first")
	case v.Publication == nil:
		return v.CheckPublication()
	}
	return v.CheckTables(ctx)
}

// Dropped returns the recorded sources that are no longer configured. Their events in
// the slot would be confirmed unsent.
func (v *Survey) Dropped() (names []string) {
	if v.Row == nil || v.Slot == nil {
		return nil
	}
	for _, table := range v.droppedTables() {
		names = append(names, "table "+table.Name)
	}
	if prefix := v.Row.Sources.Prefix; prefix != "" && prefix != v.Config.Messages.Prefix {
		names = append(names, "message prefix "+prefix)
	}
	return names
}

func (v *Survey) droppedTables() (tables []store.Table) {
	for i, recorded := range v.Row.Sources.Tables {
		if !slices.ContainsFunc(v.Outboxes, func(o Outbox) bool { return o.Recorded == &v.Row.Sources.Tables[i] }) {
			tables = append(tables, recorded)
		}
	}
	return tables
}

// removalSQL unpublishes the recorded tables that are no longer configured.
func (v *Survey) removalSQL(ctx context.Context) (sql []string, err error) {
	if v.Row == nil || v.Publication == nil {
		return nil, nil
	}
	listed, err := v.DB.ListedTables(ctx, v.Publication)
	if err != nil {
		return nil, err
	}
	for _, recorded := range v.droppedTables() {
		if !slices.Contains(listed, recorded.OID) {
			continue
		}
		table, err := v.DB.Table(ctx, recorded.OID)
		if err != nil {
			return nil, err
		}
		if table != nil {
			sql = append(sql, "ALTER PUBLICATION "+replication.Quote(v.Publication.Name)+" DROP TABLE "+table.SQL())
		}
	}
	return sql, nil
}
