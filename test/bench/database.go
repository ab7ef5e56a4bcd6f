package main

import (
	"fmt"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/walpost/walpost/test/rig"
)

const (
	publication = "walpost"
	// masterSlot is never read. Each drain gets a copy, and so the same WAL.
	masterSlot = "backlog"
)

// database is a Postgres with the standard outbox.
type database struct {
	*rig.Postgres
	workload
	// endLSN lies just after the workload's last event, once that is written.
	endLSN pglogrepl.LSN
}

// newDatabase runs "walpost init" with a config, and writes none of the workload yet.
func (l *lab) newDatabase(t rig.T, load workload, config string) *database {
	pg := rig.StartPostgres(t, rig.PostgresOptions{TLS: l.ca(), HBA: []string{"host all postgres " + rig.DistantHost + "/32 trust"}, Settings: map[string]string{
		"shared_buffers": "256MB", "log_timezone": "UTC",
		// No maintenance may compete with a timed run.
		"autovacuum": "off", "checkpoint_timeout": "1d", "max_wal_size": "100GB",
	}})
	if result := (rig.Command{Binary: l.binary, Args: []string{"init", "--postgres", pg.URL()}, Config: config}).Run(t); result.Code != 0 {
		t.Fatalf("walpost init exited %d", result.Code)
	}
	if load.shape == binary {
		pg.Exec("ALTER TABLE outbox ALTER payload TYPE bytea USING NULL")
	}
	// Postgres would try to compress a large payload, slowly and in vain.
	pg.Exec("ALTER TABLE outbox ALTER payload SET STORAGE EXTERNAL; CREATE TABLE other (LIKE outbox INCLUDING ALL)")
	return &database{Postgres: pg, workload: load}
}

func (db *database) fill() {
	db.Exec(db.fillSQL())
	db.Exec("CALL fill($1)", db.pool())
	db.endLSN = pglogrepl.LSN(rig.Value[int64](db.Postgres, "SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint"))
	db.Exec("CHECKPOINT")
	syscall.Sync() // or the kernel would write it all during a timed run
}

// backlog returns a database whose events wait in masterSlot. Scenarios share it, so
// none may change its outbox.
func (l *lab) backlog(load workload) *database {
	if l.backlogs[load] == nil {
		began := time.Now()
		db := l.newDatabase(l.lasting(), load, "")
		db.Exec("SELECT pg_create_logical_replication_slot($1, 'pgoutput')", masterSlot)
		db.fill()
		l.backlogs[load] = db
		fmt.Printf("wrote %s in %s\n", load, time.Since(began).Round(time.Second))
	}
	return l.backlogs[load]
}

// slotName returns a new name, of which neither walpost nor Connect has stored state.
// Whatever slot gets it lasts as long as t.
func (l *lab) slotName(t rig.T, db *database) string {
	l.slots++
	slot := fmt.Sprintf("run_%d", l.slots)
	db.dropSlotAtCleanup(t, slot)
	return slot
}

func (db *database) dropSlotAtCleanup(t rig.T, slot string) {
	t.Cleanup(func() {
		rig.Eventually(t, "slot "+slot+" to be released", func() bool { return !db.Slot(slot).Active })
		db.Exec("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = $1", slot)
	})
}

// takenAt returns when a walsender last began to decode the slot. The log knows that to
// the millisecond, where asking would take CPU from the race.
func (db *database) takenAt(t rig.T, slot string) time.Time {
	const layout = "2006-01-02 15:04:05.000"
	log := db.Log()
	found := strings.LastIndex(log, `starting logical decoding for slot "`+slot+`"`)
	if found < 0 {
		t.Fatalf("Postgres has not logged that slot %s was taken", slot)
	}
	at, err := time.Parse(layout, log[strings.LastIndexByte(log[:found], '\n')+1:][:len(layout)])
	must(t, err)
	return at
}
