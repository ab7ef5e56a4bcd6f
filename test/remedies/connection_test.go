package remedies

import (
	"bytes"
	"fmt"
	"net"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/walpost/walpost/test/rig"
)

// withRootCert returns a step that makes walpost verify the server against the CA in path.
func withRootCert(path string) func(*scenario) {
	return func(s *scenario) {
		s.URL = s.URLWith(rig.URLOptions{Params: map[string]string{"sslmode": "verify-full", "sslrootcert": path}})
	}
}

// withTamperingProxy returns a step that connects walpost through a proxy that imitates a pooler.
func withTamperingProxy(tamper rig.Tamper) func(*scenario) {
	return func(s *scenario) { s.URL = s.URLWith(rig.URLOptions{Addr: s.TamperingProxy(tamper).Addr()}) }
}

// poolerPID changes the process ID in BackendKeyData, as a pooler does.
var poolerPID = rig.Tamper{Reply: func(message []byte) []byte {
	if message[0] == 'K' {
		message[5] = 0x40
	}
	return message
}}

func TestConnectionRemedies(t *testing.T) {
	serverCA, otherCA := rig.NewCA(t), rig.NewCA(t)
	rejection, err := (&pgproto3.ErrorResponse{Severity: "FATAL", Code: "08P01", Message: "unsupported startup parameter"}).Encode(nil)
	if err != nil {
		t.Fatal(err)
	}
	var proxy *rig.Proxy
	runCases(t, []remedyCase{{
		name:    "missing CA file",
		cluster: &rig.PostgresOptions{TLS: serverCA},
		provoke: withRootCert(serverCA.File + ".missing"),
		command: "run", cause: "a file that the Postgres URL names", remedy: "correct the path, or make it readable",
		apply: withRootCert(serverCA.File),
	}, {
		name:    "certificate of another CA",
		cluster: &rig.PostgresOptions{TLS: serverCA},
		provoke: withRootCert(otherCA.File),
		command: "check", cause: "certificate", remedy: "give the server's CA as sslrootcert",
		apply: withRootCert(serverCA.File),
	}, {
		name:    "password that is not percent-encoded",
		provoke: func(s *scenario) { s.URL = "postgres://postgres:100%@" + s.Addr() + "/" + s.Aggregate },
		command: "run", cause: "is malformed", remedy: "with special characters percent-encoded",
		apply: func(s *scenario) {
			s.URL = "postgres://postgres:100%25@" + s.Addr() + "/" + s.Aggregate + "?sslmode=prefer"
		},
	}, {
		name:    "unknown role",
		provoke: func(s *scenario) { s.URL = s.URLWith(rig.URLOptions{User: s.Aggregate}) },
		command: "check", cause: "does not exist", remedy: "that pg_hba.conf lets it in",
		apply: withSQL(`CREATE ROLE {name} LOGIN SUPERUSER`),
	}, {
		name:    "unknown database",
		provoke: func(s *scenario) { s.URL = s.URLWith(rig.URLOptions{Database: "mistyped"}) },
		command: "check", cause: "mistyped", remedy: "name the database that holds the outbox",
		apply: (*scenario).connectDirectly,
	}, {
		name: "pooler that rejects a startup parameter",
		provoke: withTamperingProxy(rig.Tamper{Reply: func(message []byte) []byte {
			if message[0] == 'R' {
				return bytes.Clone(rejection)
			}
			return message
		}}),
		command: "check", cause: "unsupported startup parameter", remedy: "connect directly to Postgres",
		apply: (*scenario).connectDirectly,
	}, {
		name:    "pooler that ignores the replication parameter",
		provoke: withTamperingProxy(rig.Tamper{Startup: func(params map[string]string) { delete(params, "replication") }}),
		command: "check", cause: "does not take replication commands", remedy: "connect directly to Postgres",
		apply: (*scenario).connectDirectly,
	}, {
		name:    "pooler with its own process IDs",
		provoke: withTamperingProxy(poolerPID),
		command: "check", cause: "needs sessions that are its own", remedy: "the application can keep its pooler",
		apply: (*scenario).connectDirectly,
	}, {
		name: "host named like a pooler",
		provoke: func(s *scenario) {
			// The first host is a missing socket directory, so walpost connects to the second.
			host, port, err := net.SplitHostPort(s.Addr())
			s.requireNoError(err)
			s.URL = fmt.Sprintf("host=%s/pgbouncer,%s port=%s dbname=%s user=postgres sslmode=disable", s.t.TempDir(), host, port, s.Aggregate)
		},
		command: "check", cause: "the host or port looks like", remedy: "the application can keep its pooler",
		apply: (*scenario).connectDirectly,
	}, {
		name: "connection lost while streaming",
		provoke: func(s *scenario) {
			proxy = rig.StartProxy(s.t, s.Addr())
			s.URL = s.URLWith(rig.URLOptions{Addr: proxy.Addr()})
			s.startRelay()
			proxy.Cut()
			s.insertExpected("a1")
		},
		command: relayLog, cause: "", remedy: "check Postgres, its log and the network",
		apply: func(*scenario) { proxy.Restore() },
	}})
}
