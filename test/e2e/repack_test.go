//go:build repack

package e2e

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/walpost/walpost/test/rig"
)

func TestPgRepackIsNoGap(t *testing.T) {
	// Debian builds the extension for its own server only.
	extensions, _ := filepath.Glob("/usr/lib/postgresql/*/bin/pg_repack")
	if len(extensions) == 0 {
		t.Fatal("pg_repack is not installed: install Debian's postgresql-VERSION-repack")
	}
	s := openPartitionedOutbox(t, rig.PostgresOptions{BinDir: filepath.Dir(extensions[0])})
	s.Exec(`CREATE EXTENSION pg_repack`)
	withSlot(t, s).Insert("a1")
	const toastSQL = `SELECT reltoastrelid FROM pg_class WHERE relname = 'part_a'`
	originalToast := rig.Value[uint32](s.Postgres, toastSQL)
	// pg_repack 1.4 takes no connection URL.
	host, port, _ := strings.Cut(s.Addr(), ":")
	repack := exec.Command(extensions[0], "--host", host, "--port", port, "--username", "postgres", "--dbname", "postgres", "--parent-table", "outbox")
	if output, err := repack.CombinedOutput(); err != nil {
		t.Fatalf("pg_repack: %v: %s", err, output)
	}
	equal(t, "whether pg_repack kept the TOAST table", rig.Value[uint32](s.Postgres, toastSQL) == originalToast, false)
	s.Relay()
	waitUntilLeafIsStored(t, s, "part_a")
	s.Expect("a1")
}
