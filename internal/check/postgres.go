package check

import (
	"cmp"
	"context"

	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/source"
	"github.com/walpost/walpost/internal/store"
	"github.com/walpost/walpost/replication"
)

// postgres makes the checks of `run`, through the same methods, and predicts those
// that `run` learns by trying. It returns the topics that the outboxes name.
func (r *Report) postgres(ctx context.Context, src source.Source) []string {
	ctx, cancel := context.WithTimeout(ctx, 3*src.Config.Postgres.Timeout)
	defer cancel()
	v, err := src.Survey(ctx, nil)
	var settings replication.Settings
	if err == nil {
		settings, err = src.DB.Settings(ctx)
	}
	if err != nil {
		r.fail("postgres", src.DB.Explain(err))
		r.pooler(src.DB, false)
		r.note("postgres", Skipped, "the other checks of Postgres need a connection")
		return nil
	}
	r.note("postgres", Passed, "version %d, database %q, role %q", v.Server.Major, v.Server.Database, v.Server.Role)
	pooled, _ := src.DB.Pooled(ctx) // a broken link fails the next check too
	r.pooler(src.DB, pooled)
	if v.Config.Source == config.SourcePoll {
		r.polling(ctx, v, settings)
		r.checkRunningRelay(ctx, v)
		return v.KnownTopics(ctx)
	}
	r.judge("wal_level", v.Server.CheckWALLevel(), "%s, which allows a logical slot", v.Server.WALLevel)
	r.systemID = r.replication(ctx, v, settings)
	r.judge("synchronous", v.Server.CheckNotSynchronous(), "no commit will wait for walpost")
	r.capacity(v, settings)
	r.slot(ctx, v)
	if v.Debezium != nil {
		r.judge("debezium", v.CheckDebezium(), "the connector's config can run as it is")
	}
	r.tables(ctx, v)
	r.adviseOnMapping(ctx, v)
	r.publication(ctx, v, settings)
	r.schema(v, settings)
	r.advise(ctx, v, settings)
	r.checkRunningRelay(ctx, v)
	return v.KnownTopics(ctx)
}

func (r *Report) polling(ctx context.Context, v *source.Survey, s replication.Settings) {
	advice, err := v.CheckPolling(ctx)
	r.judge("polling", err, "the role can read and mark the rows of %v", v.Tables())
	for _, warning := range advice {
		r.warn("index", warning)
	}
	r.adviseOnMapping(ctx, v)
	r.schema(v, s)
}

func (r *Report) pooler(db *replication.DB, proved bool) {
	const direct = "give --postgres the database's own host and port (usually 5432); the application can keep its pooler"
	if proved {
		// Only a warning: some hosts, such as Neon, put a proxy before their direct endpoint
		// too. A pooler that cannot stream fails the check of the replication connection.
		r.warn("pooler", fault.New(fault.Setup, "a pooler or proxy answers for Postgres, and walpost needs sessions that are its own").Fix(direct))
	} else if name := db.LikelyPooler(); name != "" {
		r.warn("pooler", fault.New(fault.Setup, "the host or port looks like that of %s, and walpost cannot stream through a pooler", name).Fix(direct))
	}
}

// replication opens a replication connection, and returns the system id if it could.
func (r *Report) replication(ctx context.Context, v *source.Survey, s replication.Settings) string {
	conn, err := v.DB.Connect(ctx)
	switch role := replication.Quote(v.Server.Role); {
	case err == nil:
		defer conn.Close()
		r.note("replication", Passed, "the role may stream; WAL senders free: %d of %d", s.FreeSenders, s.MaxSenders)
		return conn.System.SystemID
	case replication.HasCode(err, replication.CodeInsufficientPrivilege):
		err = fault.New(fault.Setup, "role %s may not stream", role).Fix("ALTER ROLE %s REPLICATION; (RDS: GRANT rds_replication TO %[1]s; "+
			"Cloud SQL: the same ALTER ROLE, as a member of cloudsqlsuperuser; Azure: the same, as the admin user)", role)
	case replication.OutOfConnections(err) && s.FreeSenders <= 0:
		err = fault.New(fault.Setup, "all %d WAL senders are in use", s.MaxSenders).Fix("%s", raise("max_wal_senders", s.MaxSenders))
	}
	r.fail("replication", v.DB.Explain(err))
	return ""
}

func (r *Report) capacity(v *source.Survey, s replication.Settings) {
	short := fault.New(fault.Setup, "%d of %d replication slots are free; creating the slot takes %d, and measuring lag without the leader %d",
		s.FreeSlots, s.MaxSlots, replication.SetupSlots, replication.SetupSlots+1).
		Fix("drop an unused slot, or %s", raise("max_replication_slots", s.MaxSlots))
	// The slot that is yet to be made will take one for good.
	switch {
	case v.Slot == nil && s.FreeSlots < replication.SetupSlots:
		r.fail("free_slots", short)
	case s.FreeSlots <= replication.SetupSlots, v.Slot == nil && s.FreeSlots-1 <= replication.SetupSlots:
		r.warn("free_slots", short)
	default:
		r.note("free_slots", Passed, "%d of %d", s.FreeSlots, s.MaxSlots)
	}
}

func (r *Report) slot(ctx context.Context, v *source.Survey) {
	name, gap := v.Config.Postgres.Slot, v.Gap(r.systemID)
	switch err := cmp.Or(v.CheckOwnership(ctx), v.Slot.CheckOnePhase()); {
	case err != nil:
		r.fail("slot", err)
	case gap != nil:
		r.fail("slot", gap.Fault())
	case v.Slot == nil:
		r.note("slot", Passed, "the first `walpost run` will create %q", name)
	case v.Row == nil && v.Access != store.Hidden && v.Debezium == nil:
		r.warn("slot", fault.New(fault.Setup, "walpost did not create slot %q: it will adopt it, and send no row older than %s", name, v.Slot.Confirmed).
			Fix("if the slot belongs to another consumer, give walpost its own with --slot"))
	default:
		r.note("slot", Passed, "%q is %s, with no gap", name, v.SlotState())
	}
}

// narrowed returns a survey for each outbox, since the survey's checks stop at the first fault.
func narrowed(v *source.Survey) (each []*source.Survey) {
	for i := range v.Outboxes {
		one := *v
		one.Outboxes = v.Outboxes[i : i+1]
		each = append(each, &one)
	}
	return each
}

func (r *Report) tables(ctx context.Context, v *source.Survey) {
	if len(v.Outboxes) == 0 {
		r.judge("table", v.CheckTables(ctx), "none; the events are logical messages")
	}
	for _, one := range narrowed(v) {
		table := one.Outboxes[0].Table
		if r.judge("table", one.CheckTables(ctx), "%s is logged and fits the mapping", table) && v.Slot == nil && v.Row == nil {
			_, _, err := one.Waiting(ctx)
			r.judge("waiting_rows", err, "the first start can tell which rows of %s to send", table)
		}
	}
}

func (r *Report) publication(ctx context.Context, v *source.Survey, s replication.Settings) {
	name := v.Config.Postgres.Publication
	switch {
	case v.Publication == nil && v.Slot == nil:
		r.judge("publication", mayPublish(ctx, v, s), "the first `walpost run` will create %q", name)
	case v.Publication == nil || len(v.Tables()) == 0:
		r.judge("publication", v.CheckPublication(), "%q exists", name)
	default:
		for _, one := range narrowed(v) {
			if table := one.Outboxes[0].Table; table != nil {
				r.judge("publication", one.CheckPublication(), "%q sends every insert into %s", name, table)
			}
		}
	}
}

func mayPublish(ctx context.Context, v *source.Survey, s replication.Settings) error {
	allowed := s.MayCreate
	for _, table := range v.Tables() {
		owns, err := v.DB.Owns(ctx, table)
		if err != nil {
			return err
		}
		allowed = allowed && owns
	}
	names, err := v.TableNames()
	if allowed || err != nil {
		return err
	}
	name := v.Config.Postgres.Publication
	return fault.New(fault.Setup, "publication %q does not exist, and role %q cannot create it", name, v.Server.Role).
		Fix("as the outbox's owner: %s;", replication.CreatePublicationSQL(name, names))
}

func (r *Report) schema(v *source.Survey, s replication.Settings) {
	err := v.RequireWritable("create a slot, store dead letters or detect a gap")
	if v.Access == store.Absent {
		if s.MayCreate {
			r.note("schema", Passed, "the first `walpost run` will create schema walpost")
			return
		}
		role := replication.Quote(v.Server.Role)
		err = fault.New(fault.Setup, "schema walpost does not exist, and role %s cannot create it", role).
			Fix("GRANT CREATE ON DATABASE %s TO %s; or have a DBA run the SQL from `walpost init --print`", replication.Quote(v.Server.Database), role)
	}
	if err != nil && v.Slot != nil {
		r.warn("schema", err) // an existing slot can be relayed without it
		return
	}
	if err == nil && v.IsOutdated() && !v.MayMigrate {
		r.warn("schema", v.MigrationFault())
		return
	}
	r.judge("schema", err, "schema walpost is writable")
}
