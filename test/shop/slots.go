package shop

import "github.com/walpost/walpost/test/rig"

// SkipBacklog waits until the slot is inactive, then advances it to the end of the WAL,
// so that it never sends the events committed so far.
func (s *Shop) SkipBacklog(slot string) {
	s.t.Helper()
	rig.Eventually(s.t, "slot "+slot+" to be inactive", func() bool { return !s.Slot(slot).Active })
	s.Exec(`SELECT pg_replication_slot_advance($1, pg_current_wal_flush_lsn())`, slot)
}

// TerminateBackends ends every backend of walpost. A backend that waits for a lock
// outlives a killed client, and would otherwise still commit its statement.
func (s *Shop) TerminateBackends() {
	s.t.Helper()
	s.Exec(`SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE application_name = 'walpost'`)
}
