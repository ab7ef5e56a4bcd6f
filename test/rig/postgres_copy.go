package rig

import "os"

// StartCopy restarts the server to copy its data directory, and starts the copy as a primary
// at another address. Like a disk snapshot and unlike Backup, the copy has the slots.
func (pg *Postgres) StartCopy() *Postgres {
	pg.t.Helper()
	clone := newPostgres(pg.t, pg.opts)
	pg.Stop(Fast)
	must(pg.t, "copy the data directory", os.CopyFS(clone.DataDir(), os.DirFS(pg.DataDir())))
	must(pg.t, "restrict the data directory", os.Chmod(clone.DataDir(), 0o700))
	pg.Start()
	clone.handOver(clone.DataDir())
	clone.configure()
	clone.Start()
	return clone
}
