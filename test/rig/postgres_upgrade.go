package rig

import (
	"os"
	"path/filepath"
)

// Upgrade runs pg_upgrade on the stopped cluster. If that succeeds, pg becomes the stopped
// cluster of the new major version, at the same address. Otherwise pg is unchanged.
func (pg *Postgres) Upgrade(version int) error {
	pg.t.Helper()
	opts := pg.opts
	opts.BinDir = PostgresBinDir(pg.t, version)
	// From Postgres 18 initdb enables checksums by default, and both clusters must agree.
	if pg.Version < 18 && version >= 18 {
		opts.InitDB = append([]string{"--no-data-checksums"}, opts.InitDB...)
	}
	next := newPostgres(pg.t, opts)
	next.addr = pg.addr
	next.initData()
	next.configure()
	// pg_upgrade connects through a Unix socket.
	for _, cluster := range []*Postgres{pg, next} {
		path := filepath.Join(cluster.DataDir(), "pg_hba.conf")
		writeFile(pg.t, path, "local all postgres trust\n"+readFile(path))
	}
	_, err := runTool(next.command("pg_upgrade", "--username=postgres", "--no-sync",
		"--old-bindir="+pg.opts.BinDir, "--old-datadir="+pg.DataDir(), "--new-bindir="+opts.BinDir, "--new-datadir="+next.DataDir()))
	if err != nil {
		return err
	}
	must(pg.t, "remove the old data directory", os.RemoveAll(pg.DataDir()))
	must(pg.t, "move the new data directory", os.Rename(next.DataDir(), pg.DataDir()))
	pg.opts, pg.release, pg.Version = next.opts, next.release, next.Version
	return nil
}
