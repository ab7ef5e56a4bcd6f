package rig

import (
	"net"
	"os"
	"strings"
	"testing"
	"time"
)

func TestServersDieWithAKilledTestProcess(t *testing.T) {
	t.Parallel()
	if os.Getenv("RIG_VICTIM") != "" {
		os.Stdout.WriteString(StartPostgres(t, PostgresOptions{}).Addr() + "\n")
		time.Sleep(Patience)
		return
	}
	self, err := os.Executable()
	must(t, "find the test binary", err)
	cache, err := cacheRoot()
	must(t, "find the cache", err)
	PostgresBinDir(t, PostgresVersion(t)) // an install could outlast the wait below
	leftovers := tempDir(t, "victim")
	must(t, "admit the server's user", os.Chmod(leftovers, 0o755))

	victim := Command{Binary: self, Args: []string{"-test.run=^" + t.Name() + "$"}, Env: []string{
		"RIG_VICTIM=1", "TMPDIR=" + leftovers, "WALPOST_TEST_CACHE=" + cache, "WALPOST_TEST_PG=" + os.Getenv("WALPOST_TEST_PG"),
	}}.Start(t)
	victim.WaitLog("127.0.0.1:")
	addr := strings.TrimSpace(victim.Stdout())
	listening := func() bool {
		conn, err := net.Dial("tcp4", addr)
		if err == nil {
			_ = conn.Close()
		}
		return err == nil
	}
	if !listening() {
		t.Fatalf("nothing listens on %s", addr)
	}
	victim.Kill()
	Eventually(t, "Postgres to follow its parent", func() bool { return !listening() })
}
