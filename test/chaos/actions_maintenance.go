package chaos

import (
	"fmt"

	"github.com/walpost/walpost/test/rig"
)

// rewriteAndRenameActions are harmless, and are part of both schedules.
var rewriteAndRenameActions = []action{
	{name: "rewrite: VACUUM FULL", run: func(e *environment) { e.applyChange("VACUUM FULL " + e.table) }},
	{name: "rewrite: ALTER COLUMN TYPE", run: func(e *environment) {
		e.applyChange("ALTER TABLE " + e.table + " ALTER COLUMN unmapped TYPE bigint USING unmapped + 0")
	}},
	{name: "rename: table", run: func(e *environment) {
		oldName := e.table
		if e.table = "outbox"; oldName == e.table {
			e.table = e.generateName("renamed")
		}
		e.applyChange(fmt.Sprintf("ALTER TABLE %s RENAME TO %s", oldName, e.table))
	}},
	{name: "rename: mapped column", run: func(e *environment) {
		index := e.random.IntN(len(e.columns))
		oldName := e.columns[index]
		e.columns[index] = e.generateName("renamed")
		e.applyChange(fmt.Sprintf("ALTER TABLE %s RENAME COLUMN %s TO %s", e.table, oldName, e.columns[index]))
	}},
}

var maintenanceActions = []action{
	{name: "rewrite: CLUSTER", run: func(e *environment) {
		index := "outbox_pkey"
		if e.layout.partitioned {
			index = e.getLeafTable() + "_pkey"
		}
		e.applyChange(fmt.Sprintf("CLUSTER %s USING %s", e.getLeafTable(), index))
	}},
	{name: "rewrite: column with a volatile default", run: func(e *environment) {
		e.applyChange("ALTER TABLE "+e.table+" ADD COLUMN sample float8 DEFAULT random()", "ALTER TABLE "+e.table+" DROP COLUMN sample")
	}},
	{name: "table: REINDEX", run: func(e *environment) { e.applyChange("REINDEX TABLE " + e.table) }},
	{name: "table: ANALYZE", run: func(e *environment) { e.applyChange("ANALYZE " + e.table) }},
	{name: "table: VACUUM FREEZE", run: func(e *environment) { e.applyChange("VACUUM FREEZE") }},
	{name: "table: GRANT and REVOKE", run: func(e *environment) {
		e.applyChange("GRANT SELECT ON "+e.table+" TO reader", "REVOKE SELECT ON "+e.table+" FROM reader")
	}},
	{name: "table: column added", run: func(e *environment) {
		// The automatic mapping of a first start would prefer the first three names.
		names := []string{"event_id", "topic", "partition_key", e.generateName("added")}
		e.applyChange(fmt.Sprintf("ALTER TABLE %s ADD COLUMN IF NOT EXISTS %s text", e.table, names[e.random.IntN(len(names))]))
	}},
	{name: "table: TRUNCATE of delivered rows", run: func(e *environment) {
		e.load.writeLock.Lock()
		defer e.load.writeLock.Unlock()
		e.waitUntilDeliveredOrGap()
		e.applyChange("TRUNCATE " + e.table)
	}},

	{name: "partition: created", supportsLayout: isPartitioned, run: func(e *environment) {
		e.withRandomRelayState(func() { e.writeShardEvents(e.createPartition()) })
	}},
	{name: "partition: attached empty", supportsLayout: isPartitioned, run: func(e *environment) {
		shard := e.createShardTable()
		e.withRandomRelayState(func() {
			e.attachPartition(shard)
			e.writeShardEvents(shard)
		})
		// A rewrite before the leader has scanned the new rows erases the evidence that
		// they are new. docs/publication.md lists that sequence as a reported gap.
		rig.Eventually(e.t, "the leader to store the partition's fingerprint", func() bool {
			return rig.Value[bool](e.pg, `SELECT gap IS NOT NULL OR coalesce(NOT leaf ? 'u', false) FROM walpost.slots,
				jsonb_extract_path(sources, 'tables', '0', 'fingerprint', 'leaves', $1::text::regclass::oid::text) leaf`, formatPartitionName(shard))
		})
	}},
	{name: "partition: dropped after delivery", supportsLayout: isPartitioned, run: func(e *environment) {
		if len(e.addedShards) == 0 {
			e.writeShardEvents(e.createPartition())
		}
		e.waitUntilDeliveredOrGap()
		e.applyChange("DROP TABLE " + formatPartitionName(e.addedShards[0]))
		e.addedShards = e.addedShards[1:]
	}},

	{name: "Postgres: restart", run: func(e *environment) { e.withRandomRelayState(e.pg.Restart) }},
	{name: "Postgres: walsender terminated", run: func(e *environment) { e.execute(terminateWalsenderSQL) }},
	{name: "relay: takeover after kill -9", run: func(e *environment) { e.restartLeader((*host).kill) }},
	{name: "relay: takeover after SIGTERM", run: func(e *environment) { e.restartLeader((*host).terminate) }},
}

func (e *environment) generateName(prefix string) string {
	e.lastSuffix++
	return fmt.Sprintf("%s_%d", prefix, e.lastSuffix)
}

// allocateShard returns a value of the partition key that has no table yet.
func (e *environment) allocateShard() int {
	e.lastSuffix++
	e.addedShards = append(e.addedShards, e.lastSuffix)
	return e.lastSuffix
}

func (e *environment) createPartition() (shard int) {
	shard = e.allocateShard()
	e.execute("CREATE TABLE %s PARTITION OF %s FOR VALUES IN (%d)", formatPartitionName(shard), e.table, shard)
	return shard
}

// createShardTable creates a standalone table that attachPartition can attach.
func (e *environment) createShardTable() (shard int) {
	shard = e.allocateShard()
	e.execute("CREATE TABLE %s (LIKE %s INCLUDING DEFAULTS)", formatPartitionName(shard), e.table)
	return shard
}

func (e *environment) attachPartition(shard int) {
	e.execute("ALTER TABLE %s ATTACH PARTITION %s FOR VALUES IN (%d)", e.table, formatPartitionName(shard), shard)
}

// restartLeader stops the relay that holds the slot, and starts it again once the standby has taken over.
func (e *environment) restartLeader(stopRelay func(*host)) {
	leader := e.waitForSlotHolder("")
	stopRelay(leader)
	e.waitForSlotHolder(leader.name)
	leader.start()
}

func (e *environment) waitForSlotHolder(excludedName string) *host {
	var names []string
	rig.Eventually(e.t, "a relay to hold the slot", func() bool {
		names = rig.Values[string](e.pg, `SELECT usename::text FROM pg_replication_slots JOIN pg_stat_activity ON pid = active_pid
			WHERE slot_name = 'walpost' AND usename = ANY($1) AND usename <> $2`, hostNames, excludedName)
		return len(names) > 0
	})
	return e.hostNamed(names[0])
}
