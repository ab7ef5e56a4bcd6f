package chaos

const terminateWalsenderSQL = "SELECT pg_terminate_backend(active_pid), pg_sleep(0.02) FROM pg_replication_slots WHERE slot_name = 'walpost' AND active"

var harmfulActions = []action{
	{name: "slot: advanced", harmful: true, run: func(e *environment) {
		e.withSlotReleased(func() {
			e.execute("%s; SELECT pg_replication_slot_advance('walpost', pg_current_wal_lsn())", terminateWalsenderSQL)
		})
	}},
	{name: "slot: dropped", harmful: true, needsRepair: true, run: func(e *environment) { e.withSlotReleased(e.dropSlot) }},
	{name: "slot: dropped and recreated", harmful: true, run: func(e *environment) {
		e.withSlotReleased(func() {
			e.dropSlot()
			e.execute("SELECT pg_create_logical_replication_slot('walpost', 'pgoutput')")
		})
	}},

	{name: "publication: table removed", harmful: true, needsRepair: true, supportsLayout: listsTable, run: func(e *environment) {
		e.applyChange("ALTER PUBLICATION walpost DROP TABLE " + e.table)
	}},
	{name: "publication: table removed, undone", harmful: true, supportsLayout: listsTable, run: func(e *environment) {
		e.applyChange("ALTER PUBLICATION walpost DROP TABLE "+e.table, "ALTER PUBLICATION walpost ADD TABLE "+e.table)
	}},
	{name: "publication: inserts disabled", harmful: true, needsRepair: true, run: func(e *environment) {
		e.applyChange("ALTER PUBLICATION walpost SET (publish = 'truncate')")
	}},
	{name: "publication: inserts disabled, undone", harmful: true, run: func(e *environment) {
		e.applyChange("ALTER PUBLICATION walpost SET (publish = 'truncate')", "ALTER PUBLICATION walpost SET (publish = 'insert')")
	}},
	{name: "publication: row filter, undone", harmful: true, supportsLayout: listsTable, minVersion: 15, run: func(e *environment) {
		setTable := "ALTER PUBLICATION walpost SET TABLE " + e.table
		e.applyChange(setTable+" WHERE (shard = 0)", setTable)
	}},
	{name: "publication: partition root off, undone", harmful: true, supportsLayout: isPartitioned, run: func(e *environment) {
		const setOption = "ALTER PUBLICATION walpost SET (publish_via_partition_root = "
		e.applyChange(setOption+"false)", setOption+"true)")
	}},
	{name: "publication: renamed, undone", harmful: true, run: func(e *environment) {
		e.applyChange("ALTER PUBLICATION walpost RENAME TO renamed", "ALTER PUBLICATION renamed RENAME TO walpost")
	}},
	// recover would replace a FOR ALL TABLES publication with one that lists the table.
	{name: "publication: dropped", harmful: true, needsRepair: true, supportsLayout: listsTable, run: func(e *environment) {
		e.applyChange("DROP PUBLICATION walpost")
	}},
	{name: "publication: dropped and recreated", harmful: true, run: func(e *environment) {
		e.withRandomRelayState(func() {
			e.execute("DROP PUBLICATION walpost")
			e.writeEvents()
			e.createPublication()
		})
	}},

	{name: "table or partition: unlogged", harmful: true, needsRepair: true, supportsLayout: allowsUnlogged, run: func(e *environment) {
		e.applyChange("ALTER TABLE " + e.getLeafTable() + " SET UNLOGGED")
	}},
	{name: "table or partition: unlogged, undone", harmful: true, supportsLayout: allowsUnlogged, run: func(e *environment) {
		e.applyChange("ALTER TABLE "+e.getLeafTable()+" SET UNLOGGED", "ALTER TABLE "+e.getLeafTable()+" SET LOGGED")
	}},
	{name: "partition: attached with rows", harmful: true, supportsLayout: isPartitioned, run: func(e *environment) {
		e.withRandomRelayState(func() {
			shard := e.createShardTable()
			e.writeShardEvents(shard)
			e.attachPartition(shard)
		})
	}},
	{name: "partition: detached, written, attached", harmful: true, supportsLayout: isPartitioned, run: func(e *environment) {
		shard := e.createPartition()
		e.withRandomRelayState(func() {
			e.execute("ALTER TABLE %s DETACH PARTITION %s", e.table, formatPartitionName(shard))
			e.writeShardEvents(shard)
			e.attachPartition(shard)
		})
	}},

	{name: "topic: deleted", harmful: true, run: func(e *environment) { e.deleteTopic(false) }},
	{name: "topic: deleted and recreated", harmful: true, run: func(e *environment) { e.deleteTopic(true) }},
}

// allowsUnlogged excludes a table that a publication lists: Postgres rejects SET UNLOGGED on it.
func allowsUnlogged(l layout) bool { return l.partitioned || l.allTables }

// getLeafTable returns a table that stores the writers' rows.
func (e *environment) getLeafTable() string {
	if e.layout.partitioned {
		return formatPartitionName(0)
	}
	return e.table
}

// applyChange runs statements, with the relays running or stopped, and commits events after each.
func (e *environment) applyChange(statements ...string) {
	e.withRandomRelayState(func() {
		for _, statement := range statements {
			e.execute("%s", statement)
			e.writeEvents()
		}
	})
}

// withRandomRelayState calls change, in one of three calls with both relays stopped.
func (e *environment) withRandomRelayState(change func()) {
	switch e.random.IntN(6) {
	case 0:
		e.withRelaysStopped("after SIGTERM", (*host).terminate, change)
	case 1:
		e.withRelaysStopped("after kill -9", (*host).kill, change)
	default:
		change()
	}
}

func (e *environment) withRelaysStopped(condition string, stopRelay func(*host), change func()) {
	e.recordCondition(condition + " of both relays")
	for _, h := range e.hosts {
		stopRelay(h)
	}
	change()
	for _, h := range e.hosts {
		h.start()
	}
}

// withSlotReleased creates a backlog, ends the slot holder's session in a random way,
// and calls changeSlot. If relays are running, changeSlot must terminate the walsender.
func (e *environment) withSlotReleased(changeSlot func()) {
	restartPostgres := e.random.IntN(3) == 0
	change := func() {
		e.writeEvents()
		if restartPostgres {
			e.recordCondition("after a Postgres restart")
			e.pg.Restart()
		}
		changeSlot()
	}
	switch e.random.IntN(4) {
	case 0:
		e.withRelaysStopped("after SIGTERM", (*host).terminate, change)
	case 1:
		e.withRelaysStopped("after kill -9", (*host).kill, change)
	default:
		e.recordCondition("after a terminated walsender, relays running")
		e.withKafkaDisconnected(change)
	}
}

func (e *environment) withKafkaDisconnected(change func()) {
	for _, h := range e.hosts {
		h.toKafka.Cut()
		defer h.toKafka.Restore()
	}
	change()
}

func (e *environment) dropSlot() {
	e.execute("%s; SELECT pg_drop_replication_slot('walpost')", terminateWalsenderSQL)
}

// deleteTopic deletes a topic. Without recreate, the broker creates it on the relay's
// next request. The relays are disconnected from Kafka meanwhile, so that the consumer
// has read every record whose acknowledgement a relay received.
func (e *environment) deleteTopic(recreate bool) {
	consumer := e.consumers[e.random.IntN(len(e.consumers))]
	e.withRandomRelayState(func() {
		e.withKafkaDisconnected(func() {
			consumer.readNewRecords(e.audit)
			consumer.resetClient()
			e.kafka.DeleteTopic(e.t, consumer.topic)
			e.audit.DeleteTopic(consumer.topic)
			if recreate {
				e.kafka.CreateTopic(e.t, consumer.topic, partitionCount)
			}
		})
	})
}
