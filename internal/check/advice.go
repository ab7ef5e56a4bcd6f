package check

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/source"
	"github.com/walpost/walpost/replication"
)

// Advice returns the warnings about settings that work today, but can lose events, fill
// the disk or let any role publish. Run reports the same ones.
func Advice(ctx context.Context, v *source.Survey) ([]Result, error) {
	settings, err := v.DB.Settings(ctx)
	if err != nil {
		return nil, err
	}
	pooled, err := v.DB.Pooled(ctx)
	if err != nil {
		return nil, err
	}
	var r Report
	r.pooler(v.DB, pooled)
	r.advise(ctx, v, settings)
	return slices.DeleteFunc(r.Checks, func(c Result) bool { return c.Status != Warned }), nil
}

func (r *Report) advise(ctx context.Context, v *source.Survey, s replication.Settings) {
	r.checkMessagePrivileges(ctx, v)
	r.warnOfMutablePartitionKeys(ctx, v)
	r.warnOfTempFileLimit(ctx, v)
	if s.KeepSize == "-1" {
		r.warn("wal_limit", fault.New(fault.Setup, "max_slot_wal_keep_size is unlimited, so a stalled slot can fill the database's disk").
			Fix("choose what the disk can spare; past it the slot is lost instead: %s", reload("max_slot_wal_keep_size", "50GB")))
	} else {
		r.note("wal_limit", Passed, "max_slot_wal_keep_size is %s", s.KeepSize)
	}
	if s.IdleTimeout != "0" {
		r.warn("idle_timeout", fault.New(fault.Setup, "idle_replication_slot_timeout is %s, so the slot is lost if no relay runs for that long", s.IdleTimeout).
			Fix("unless that is meant: %s", reload("idle_replication_slot_timeout", "0")))
	}
	if !s.HasStandby && len(s.Awaited) == 0 {
		r.note("failover", Passed, "the server has no standby")
	} else if risk := failoverRisk(ctx, v, s); risk != nil {
		r.warn("failover", risk)
	} else {
		r.note("failover", Passed, "events wait for %s; each needs sync_replication_slots and hot_standby_feedback on", strings.Join(s.Awaited, ", "))
	}
}

func failoverRisk(ctx context.Context, v *source.Survey, s replication.Settings) error {
	if v.Server.Major < 17 {
		return fault.New(fault.Setup, "the server has a standby, and before Postgres 17 a failover loses the slot").
			Fix("upgrade, or keep delivered rows in the outbox so that `walpost recover --resend` can fill the gap")
	}
	neighbours, err := v.DB.Neighbours(ctx, v.Config.Postgres.Slot)
	if err != nil {
		return err
	}
	var streaming []string
	for _, n := range neighbours {
		if n.Physical && n.Active {
			streaming = append(streaming, n.Name)
		}
	}
	if len(s.Awaited) == 0 {
		if len(streaming) == 0 {
			streaming = []string{"THE_STANDBYS_SLOT"}
		}
		return fault.New(fault.Setup, "synchronized_standby_slots is empty, so a failover can erase the transaction of a published event").
			Fix("%s. On each standby set sync_replication_slots and hot_standby_feedback on, primary_slot_name, and dbname in primary_conninfo",
				reload("synchronized_standby_slots", strings.Join(streaming, ",")))
	}
	for _, name := range s.Awaited {
		if !slices.Contains(streaming, name) {
			return fault.New(fault.Setup, "synchronized_standby_slots names %q, from which no standby streams, so no event can flow", name).
				Fix("start that standby, or: %s", reload("synchronized_standby_slots", strings.Join(streaming, ",")))
		}
	}
	return nil
}

// hosted says where a setting lives on services that refuse ALTER SYSTEM.
const hosted = "(RDS: in the parameter group; Cloud SQL: a database flag; Azure: a server parameter)"

func reload(setting, value string) string {
	return fmt.Sprintf("ALTER SYSTEM SET %s = %s; SELECT pg_reload_conf(); %s", setting, replication.Literal(value), hosted)
}

func raise(setting string, from int) string {
	return fmt.Sprintf("run ALTER SYSTEM SET %s = %d; and restart Postgres %s", setting, from+10, hosted)
}
