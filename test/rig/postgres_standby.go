package rig

import (
	"cmp"
	"maps"
	"path/filepath"
)

// StandbyOptions describes a streaming standby, which otherwise has its
// primary's options.
type StandbyOptions struct {
	// Name is its application_name and its physical slot, "standby" by default.
	Name string
	// SyncSlots copies failover slots to it, on Postgres 17 and later. The
	// primary waits for it only if the test sets synchronized_standby_slots.
	SyncSlots bool
	// Via is a proxy's address to stream through, so that it can be made to lag.
	Via string
}

// StartStandby starts a standby of the server and waits until it streams.
func (pg *Postgres) StartStandby(opts StandbyOptions) *Postgres {
	pg.t.Helper()
	name := cmp.Or(opts.Name, "standby")
	settings := map[string]string{
		"primary_conninfo":            pg.URLWith(URLOptions{Addr: opts.Via, Params: map[string]string{"application_name": name}}),
		"primary_slot_name":           name,
		"hot_standby_feedback":        "on",
		"wal_retrieve_retry_interval": "200ms",
	}
	if opts.SyncSlots {
		settings["sync_replication_slots"] = "on"
	}
	standby := pg.baseBackup(settings, name)
	signal := filepath.Join(standby.DataDir(), "standby.signal")
	writeFile(pg.t, signal, "")
	standby.handOver(signal)
	standby.Start()
	Eventually(pg.t, "the standby to stream", func() bool {
		return Value[bool](pg, "SELECT EXISTS (SELECT FROM pg_stat_replication WHERE application_name = $1 AND state = 'streaming')", name)
	})
	return standby
}

// Backup returns a stopped copy of the cluster, without its slots. Starting it
// restores the backup, as a primary at another address.
func (pg *Postgres) Backup() *Postgres {
	pg.t.Helper()
	return pg.baseBackup(map[string]string{}, "")
}

// baseBackup also creates the physical slot standbySlot, unless that is empty.
func (pg *Postgres) baseBackup(settings map[string]string, standbySlot string) *Postgres {
	pg.t.Helper()
	opts := pg.opts
	opts.Settings = map[string]string{}
	maps.Copy(opts.Settings, pg.opts.Settings)
	maps.Copy(opts.Settings, settings)
	backup := newPostgres(pg.t, opts)
	if pg.Version > LatestPostgresClient {
		pg.copyOnline(backup, standbySlot)
	} else {
		args := []string{"--dbname=" + pg.URL(), "--pgdata=" + backup.DataDir(), "--checkpoint=fast", "--no-sync", "--no-manifest"}
		if standbySlot != "" {
			args = append(args, "--create-slot", "--slot="+standbySlot)
		}
		_, err := runTool(backup.command("pg_basebackup", args...))
		must(pg.t, "take a base backup", err)
	}
	backup.configure()
	return backup
}

// WaitReplayed waits until the standby has all that primary has written so far.
func (pg *Postgres) WaitReplayed(primary *Postgres) {
	pg.t.Helper()
	lsn := primary.CurrentLSN()
	Eventually(pg.t, "the standby to replay "+lsn.String(), func() bool { return pg.CurrentLSN() >= lsn })
}

// WaitSlotSynced waits until the standby's copy of a failover slot would
// survive promotion. The slot's consumer must be running: the copy becomes
// permanent only once the original has moved past the copy's starting point.
func (pg *Postgres) WaitSlotSynced(primary *Postgres, slot string) {
	pg.t.Helper()
	Eventually(pg.t, "slot "+slot+" to be synchronised", func() bool {
		primary.Exec("SELECT pg_log_standby_snapshot()") // lets the original's restart_lsn advance
		pg.Exec("SELECT pg_reload_conf()")               // wakes the sync worker, which naps for up to 30 s
		return pg.Slot(slot).Synced
	})
}

// Promote turns a standby into a primary.
func (pg *Postgres) Promote() {
	pg.t.Helper()
	if !Value[bool](pg, "SELECT pg_promote()") {
		pg.t.Fatalf("the standby at %s was not promoted", pg.addr)
	}
}
