package rig

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// PostgresOptions describes a cluster. The zero value has wal_level=logical,
// no fsync and no passwords. The superuser postgres is always trusted, because
// the rig connects as it; test authentication with another role.
type PostgresOptions struct {
	// Settings override the rig's postgresql.conf, such as "fsync": "on".
	Settings map[string]string
	// InitDB holds more arguments for initdb, such as "--encoding=LATIN1".
	InitDB []string
	// OwnSystemID runs initdb anew. Other clusters share a system identifier.
	OwnSystemID bool
	// Passwords makes other roles authenticate by SCRAM.
	Passwords bool
	// TLS, if set, signs the server's certificate and verifies those of clients.
	TLS *CA
	// ClientCerts makes other roles authenticate by a certificate from TLS.
	ClientCerts bool
	// HBA holds pg_hba.conf lines, which take precedence over the two above.
	HBA []string
	// BinDir overrides the choice of programs by WALPOST_TEST_PG.
	BinDir string
}

// Postgres is one cluster. Its address survives restarts. Queries may come from
// any goroutine, but only one at a time may start or stop it.
type Postgres struct {
	// Version is the server's major version.
	Version int

	t       T
	opts    PostgresOptions
	release string
	dir     string
	addr    string
	server  *process
	// database is the default database of queries and URLs.
	database string

	mu    sync.Mutex
	pools map[string]*pgxpool.Pool
}

// StopMode is one of Postgres's shutdown modes.
type StopMode syscall.Signal

// Smart waits for clients to leave, Fast disconnects them, and Immediate also
// skips the checkpoint, so that the next start recovers as from a crash.
const (
	Smart     = StopMode(syscall.SIGTERM)
	Fast      = StopMode(syscall.SIGINT)
	Immediate = StopMode(syscall.SIGQUIT)
)

// StartPostgres starts a new cluster and waits until it accepts connections.
func StartPostgres(t T, opts PostgresOptions) *Postgres {
	t.Helper()
	pg := newPostgres(t, opts)
	pg.initData()
	pg.configure()
	pg.Start()
	return pg
}

func newPostgres(t T, opts PostgresOptions) *Postgres {
	t.Helper()
	if opts.BinDir == "" {
		opts.BinDir = PostgresBinDir(t, PostgresVersion(t))
	}
	pg := &Postgres{t: t, opts: opts, dir: tempDir(t, "postgres"), addr: FreeAddr(t), database: "postgres", pools: map[string]*pgxpool.Pool{}}
	pg.handOver(pg.dir)
	var err error
	pg.release, err = runTool(exec.Command(pg.Bin("postgres"), "--version"))
	must(t, "run postgres", err)
	_, err = fmt.Sscanf(pg.release, "postgres (PostgreSQL) %d", &pg.Version)
	must(t, "read the version in "+pg.release, err)

	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("end of the log of Postgres at %s:\n%s", pg.addr, lastLines(pg.Log(), 30))
		}
		// Unlike SIGKILL, this lets the server free its shared memory.
		pg.server.signal(syscall.Signal(Immediate))
		pg.server.wait(Patience)
		pg.server.kill()
		pg.closePools()
	})
	return pg
}

func (pg *Postgres) configure() {
	pg.t.Helper()
	write := func(name, text string) {
		path := filepath.Join(pg.DataDir(), name)
		writeFile(pg.t, path, text)
		pg.handOver(path)
	}
	settings := map[string]string{
		"listen_addresses":           "127.0.0.1",
		"port":                       portOf(pg.addr),
		"unix_socket_directories":    "",
		"wal_level":                  "logical",
		"fsync":                      "off",
		"shared_buffers":             "32MB",
		"dynamic_shared_memory_type": "mmap", // in the data folder, so a killed server leaks none
		"max_replication_slots":      "20",
		"max_wal_senders":            "20",
		"timezone":                   "UTC",
		"log_line_prefix":            "%m [%p] %a ",
	}
	if ca := pg.opts.TLS; ca != nil {
		cert := ca.Server(pg.t)
		write("server.crt", readFile(cert.CertFile))
		write("server.key", readFile(cert.KeyFile))
		write("ca.crt", readFile(ca.File))
		settings["ssl"], settings["ssl_ca_file"] = "on", "ca.crt"
	}
	// Postgres ignores the case of names, so TimeZone must replace timezone.
	for name, value := range pg.opts.Settings {
		settings[strings.ToLower(name)] = value
	}
	var conf strings.Builder
	for name, value := range settings {
		fmt.Fprintf(&conf, "%s = %s\n", name, quoteLiteral(value))
	}
	write("postgresql.conf", conf.String())

	others := "host all all 127.0.0.1/32 trust"
	switch {
	case pg.opts.ClientCerts:
		others = "hostssl all all 127.0.0.1/32 cert"
	case pg.opts.Passwords:
		others = "host all all 127.0.0.1/32 scram-sha-256"
	}
	write("pg_hba.conf", "host all,replication postgres 127.0.0.1/32 trust\n"+strings.Join(pg.opts.HBA, "\n")+"\n"+others+"\n")
}

// Start starts a stopped server and waits until it accepts connections.
func (pg *Postgres) Start() {
	pg.t.Helper()
	if pg.server.running() {
		pg.t.Fatalf("Postgres at %s is already running", pg.addr)
	}
	var err error
	pg.server, err = spawnLogged(pg.command("postgres", "-D", pg.DataDir()), syscall.Signal(Immediate), pg.logPath())
	must(pg.t, "start Postgres", err)
	retry(pg.t, "connect to Postgres", func(ctx context.Context) error {
		if !pg.server.running() {
			pg.t.Fatalf("Postgres exited while starting")
		}
		conn, err := pgconn.Connect(ctx, pg.URL())
		if err != nil {
			return err
		}
		return conn.Close(ctx)
	})
	pg.resetPools()
}

// Stop shuts the server down and returns how long that took.
func (pg *Postgres) Stop(mode StopMode) time.Duration {
	pg.t.Helper()
	pg.resetPools() // or the rig's own idle connections would hold up a smart shutdown
	began := time.Now()
	pg.server.signal(syscall.Signal(mode))
	if !pg.server.wait(Patience) {
		pg.t.Fatalf("Postgres did not shut down within %s", Patience)
	}
	return time.Since(began)
}

// Restart is a fast shutdown and a start.
func (pg *Postgres) Restart() {
	pg.t.Helper()
	pg.Stop(Fast)
	pg.Start()
}

// Crash ends the server without a checkpoint, and waits until it has recovered.
func (pg *Postgres) Crash() {
	pg.t.Helper()
	pg.Stop(Immediate)
	pg.Start()
}

// Addr is the server's host and port.
func (pg *Postgres) Addr() string { return pg.addr }

// URL connects as the superuser to the default database, without TLS.
func (pg *Postgres) URL() string { return pg.URLWith(URLOptions{}) }

// URLOptions lists how a URL differs from Postgres.URL.
type URLOptions struct {
	User, Password, Database string
	// Addr is a proxy's address, or several hosts joined by commas.
	Addr string
	// Params holds libpq parameters such as sslmode.
	Params map[string]string
}

// URLWith returns a connection URL for another role, database or address.
func (pg *Postgres) URLWith(opts URLOptions) string {
	u := url.URL{Scheme: "postgres", User: url.User("postgres"), Host: pg.addr, Path: "/" + pg.database}
	if opts.User != "" {
		u.User = url.User(opts.User)
	}
	if opts.Password != "" {
		u.User = url.UserPassword(u.User.Username(), opts.Password)
	}
	if opts.Database != "" {
		u.Path = "/" + opts.Database
	}
	if opts.Addr != "" {
		u.Host = opts.Addr
	}
	query := url.Values{"sslmode": {"disable"}}
	for name, value := range opts.Params {
		query.Set(name, value)
	}
	// libpq does not read a plus sign as a space.
	u.RawQuery = strings.ReplaceAll(query.Encode(), "+", "%20")
	return u.String()
}

// Bin is the path of a program of this version, such as pg_recvlogical. If the release
// lacks the program, it is that of LatestPostgresClient.
func (pg *Postgres) Bin(program string) string {
	pg.t.Helper()
	path := filepath.Join(pg.opts.BinDir, program)
	if _, err := os.Stat(path); err != nil && pg.Version > LatestPostgresClient {
		return filepath.Join(PostgresBinDir(pg.t, LatestPostgresClient), program)
	}
	return path
}

// DataDir is the cluster's data folder.
func (pg *Postgres) DataDir() string { return filepath.Join(pg.dir, "data") }

// Log returns all that the server has logged, across restarts.
func (pg *Postgres) Log() string { return readFile(pg.logPath()) }

func (pg *Postgres) logPath() string { return filepath.Join(pg.dir, "postgres.log") }

func quoteLiteral(s string) string { return "'" + strings.ReplaceAll(s, "'", "''") + "'" }
