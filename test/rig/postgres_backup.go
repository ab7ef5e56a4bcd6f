package rig

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

// copyOnline takes a base backup into target through pg_backup_start, for a release that has no
// pg_basebackup. standbySlot, unless empty, is a physical slot to create for the backup.
func (pg *Postgres) copyOnline(target *Postgres, standbySlot string) {
	pg.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	conn, err := pgx.Connect(ctx, pg.URL())
	must(pg.t, "connect for a base backup", err)
	defer conn.Close(ctx)
	// The slot retains the WAL until it is copied.
	slot, temporary := standbySlot, standbySlot == ""
	if temporary {
		slot = "rig_base_backup"
	}
	_, err = conn.Exec(ctx, "SELECT pg_create_physical_replication_slot($1, true, $2)", slot, temporary)
	must(pg.t, "create slot "+slot, err)
	_, err = conn.Exec(ctx, "SELECT pg_backup_start('rig', fast => true)")
	must(pg.t, "call pg_backup_start", err)
	must(pg.t, "copy the data directory", copyLiveDirectory(pg.DataDir(), target.DataDir(),
		"pg_wal/", "pg_replslot/", "pg_dynshmem/", "postmaster.pid"))
	var label string
	must(pg.t, "call pg_backup_stop", conn.QueryRow(ctx, "SELECT labelfile FROM pg_backup_stop(wait_for_archive => false)").Scan(&label))
	must(pg.t, "copy the WAL", copyLiveDirectory(filepath.Join(pg.DataDir(), "pg_wal"), filepath.Join(target.DataDir(), "pg_wal")))
	writeFile(pg.t, filepath.Join(target.DataDir(), "backup_label"), label)
	target.handOver(target.DataDir())
	if temporary {
		_, err = conn.Exec(ctx, "SELECT pg_drop_replication_slot($1)", slot)
		must(pg.t, "drop slot "+slot, err)
	}
}

// copyLiveDirectory copies source to target, except relative paths with one of the
// excludedPrefixes, and files that are deleted during the copy.
func copyLiveDirectory(source, target string, excludedPrefixes ...string) error {
	return fs.WalkDir(os.DirFS(source), ".", func(path string, entry fs.DirEntry, err error) error {
		var content []byte
		switch {
		case err != nil:
		case slices.ContainsFunc(excludedPrefixes, func(prefix string) bool { return strings.HasPrefix(path, prefix) }):
		case entry.IsDir():
			err = os.MkdirAll(filepath.Join(target, path), 0o700)
		default:
			if content, err = os.ReadFile(filepath.Join(source, path)); err == nil {
				err = os.WriteFile(filepath.Join(target, path), content, 0o600)
			}
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
}
