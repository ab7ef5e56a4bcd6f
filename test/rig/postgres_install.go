package rig

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// nobody runs the servers when the rig runs as root, which Postgres refuses.
const nobody = 65534

// LatestPostgresClient is the latest major version whose client programs the rig can install.
// Its psql and pg_recvlogical work with a later server; its pg_dump and pg_basebackup refuse one.
const LatestPostgresClient = 18

// PostgresVersion is the major version under test.
func PostgresVersion(t T) int {
	t.Helper()
	setting := cmp.Or(os.Getenv("WALPOST_TEST_PG"), "18")
	version, err := strconv.Atoi(setting)
	if err != nil || version < 14 || version > 19 {
		t.Fatalf("WALPOST_TEST_PG is %q; it must be a major version from 14 to 19", setting)
	}
	return version
}

// PostgresBinDir finds the programs of a major version, or installs them.
func PostgresBinDir(t T, version int) string {
	t.Helper()
	debian := fmt.Sprintf("/usr/lib/postgresql/%d/bin", version)
	if _, err := os.Stat(filepath.Join(debian, "postgres")); err == nil {
		return debian
	}
	if version == 19 {
		return filepath.Join(installEmbeddedPostgres(t, "19.0.0"), "bin")
	}
	prefix := condaForge(t, fmt.Sprintf("postgres-%d", version), fmt.Sprintf("postgresql=%d", version))
	return filepath.Join(prefix, "bin")
}

// installEmbeddedPostgres installs a release that conda-forge lacks from Maven Central, and
// returns its prefix. The archive has initdb, pg_ctl and postgres, but no client programs.
func installEmbeddedPostgres(t T, release string) string {
	t.Helper()
	return Cached(t, "postgres-"+release, func(dir string) error {
		t.Logf("installing Postgres %s into %s", release, dir)
		platform := map[string]string{"amd64": "linux-amd64", "arm64": "linux-arm64v8"}[runtime.GOARCH]
		artifact := "io.zonky.test.postgres:embedded-postgres-binaries-" + platform + ":" + release
		if err := maven(t, dir, "unpack", "-Dartifact="+artifact, "-DoutputDirectory=."); err != nil {
			return err
		}
		archives, _ := filepath.Glob(filepath.Join(dir, "*.txz"))
		if len(archives) != 1 {
			return fmt.Errorf("%s contains %d .txz archives, expected 1", artifact, len(archives))
		}
		_, err := runTool(exec.Command("tar", "--extract", "--xz", "--no-same-owner", "--file", archives[0], "--directory", dir))
		return err
	})
}

// command prepares one of the server's programs to run as the data's owner.
func (pg *Postgres) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(pg.Bin(program), args...)
	cmd.Dir = pg.dir
	cmd.Env = append(cleanEnv(), "HOME="+pg.dir, "LC_ALL=C")
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	return cmd
}

// cleanEnv leaves out the variables that would lead a child to the developer's
// own servers.
func cleanEnv() []string {
	return slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "PG") || strings.HasPrefix(v, "WALPOST_")
	})
}

// initData fills the data folder. Copying an earlier initdb's result is several
// times cheaper than running it, but the copies share a system identifier.
func (pg *Postgres) initData() {
	pg.t.Helper()
	args := append([]string{"--username=postgres", "--auth=trust", "--locale=C", "--encoding=UTF8", "--no-sync"}, pg.opts.InitDB...)
	initdb := func() error {
		_, err := runTool(pg.command("initdb", append(args, pg.DataDir())...))
		return err
	}
	if pg.opts.OwnSystemID {
		must(pg.t, "create a cluster", initdb())
		return
	}
	template := Cached(pg.t, "initdb-"+fingerprint(append(args, pg.opts.BinDir, pg.release)...), func(dir string) error {
		if err := initdb(); err != nil {
			return err
		}
		if err := os.CopyFS(filepath.Join(dir, "data"), os.DirFS(pg.DataDir())); err != nil {
			return err
		}
		return os.RemoveAll(pg.DataDir())
	})
	must(pg.t, "copy a cluster", os.CopyFS(pg.DataDir(), os.DirFS(filepath.Join(template, "data"))))
	must(pg.t, "protect the data folder", os.Chmod(pg.DataDir(), 0o700))
	pg.handOver(pg.DataDir())
}

// handOver gives a file or a tree to the user that the server runs as.
func (pg *Postgres) handOver(root string) {
	pg.t.Helper()
	if os.Geteuid() != 0 {
		return
	}
	must(pg.t, "hand files to the server's user", filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		return cmp.Or(err, os.Lchown(path, nobody, nobody))
	}))
}
