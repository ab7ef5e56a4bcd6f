package remedies

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/walpost/walpost/test/rig"
)

func TestUsageRemedies(t *testing.T) {
	runCases(t, []remedyCase{{
		name:    "unknown flag",
		command: "run --backfil none", cause: "unknown flag", remedy: " --help`",
		apply: func(s *scenario) {
			if help := s.runPrintedCommand("--help"); !strings.Contains(help, "--backfill") {
				s.t.Fatalf("the help does not name --backfill:\n%s", help)
			}
			s.command = "run --backfill none"
		},
	}, {
		name:    "no broker",
		provoke: func(s *scenario) { s.Brokers = "" },
		command: "run", cause: "no Kafka broker is given", remedy: "pass --kafka HOST:PORT",
		apply: func(s *scenario) { s.command += " --kafka " + s.Kafka.Addr() },
	}, {
		name: "listen address in use",
		provoke: func(s *scenario) {
			listener, err := new(net.ListenConfig).Listen(s.t.Context(), "tcp", "127.0.0.1:0")
			s.requireNoError(err)
			s.t.Cleanup(func() { _ = listener.Close() })
			s.command += " --listen " + listener.Addr().String()
		},
		command: "run", cause: "address already in use", remedy: "choose a free address with --listen",
		apply: withCommand("run"), // the rig passes a free address
	}, {
		name:    "unanswered prompt",
		provoke: inSequence((*scenario).createSlot, func(s *scenario) { s.missEvent("a1") }),
		command: "recover --resend", cause: "not confirmed", remedy: "or pass --yes in a script",
		apply: withCommand("recover --resend --yes"),
	}, {
		name:    "missing config file",
		command: "run --config missing.yaml", cause: "read config", remedy: "give --config the path of a walpost.yaml",
		apply: func(s *scenario) { s.command = "run --config " + s.writeTempFile("walpost.yaml", "max_rate: 0") },
	}, {
		name:    "empty config file",
		provoke: func(s *scenario) { s.command += " --config " + s.writeTempFile("walpost.yaml", "") },
		command: "run", cause: "is empty", remedy: "for the defaults, leave --config out",
		apply: withCommand("run"),
	}, {
		name: "tail into a pipe that nothing reads",
		provoke: func(s *scenario) {
			s.Walpost(0, "init")
			s.Config = "postgres: {timeout: 4s}"
			process := s.preparePipedCommand()
			stdout, err := process.StdoutPipe()
			s.requireNoError(err)
			s.startPipedCommand(process, "waiting for events")
			s.InsertMany("e", 2, 100_000)
			s.waitForCondition(`EXISTS (SELECT FROM pg_replication_slots WHERE database = current_database())`)
			s.waitForCondition(`NOT EXISTS (SELECT FROM pg_replication_slots WHERE database = current_database())`)
			go func() { _, _ = io.Copy(io.Discard, stdout) }()
		},
		command: "tail --json --count 3", cause: "nothing read the output", remedy: "send it to a file instead of a pager",
		apply: func(s *scenario) {
			file, err := os.Create(filepath.Join(s.t.TempDir(), "events.json"))
			s.requireNoError(err)
			defer func() { _ = file.Close() }()
			process := s.preparePipedCommand()
			process.Stdout = file
			s.startPipedCommand(process, "waiting for events")
			s.InsertMany("f", 3, 100_000)
			s.requireSuccess(s.waitResult())
			s.command = "run --backfill none"
		},
	}})
}

func TestCredentialFileRemedies(t *testing.T) {
	ca, passwordFile := rig.NewCA(t), filepath.Join(t.TempDir(), "password")
	withStores := func(role, stores string) func(*scenario) {
		return func(s *scenario) {
			s.URL = s.URLWith(rig.URLOptions{User: role, Params: map[string]string{"sslmode": "verify-full"}})
			s.Config = "postgres: {stores: {" + stores + "}}"
		}
	}
	client, kafkaClient := ca.Client(t, "relay"), kafkaCA.Client(t, "relay")
	withKafkaTLS := func(caFile, certFile string) func(*scenario) {
		return func(s *scenario) {
			s.Kafka.Allow(s.t, rig.ACL{User: "relay", Topic: s.Topic, Operations: []kadm.ACLOperation{kadm.OpAll}})
			s.Brokers = s.Kafka.MutualTLSAddr()
			s.replaceConfig(fmt.Sprintf("kafka: {tls: {ca_file: %s, cert_file: %s, key_file: %s}}", caFile, certFile, kafkaClient.KeyFile))
		}
	}
	runCases(t, []remedyCase{{
		name:    "kafka.tls.ca_file without a certificate",
		provoke: withKafkaTLS(kafkaClient.KeyFile, kafkaClient.CertFile),
		command: relayLog, cause: "holds no certificate", remedy: "point kafka.tls.ca_file at a PEM file",
		apply: withKafkaTLS(kafkaCA.File, kafkaClient.CertFile),
	}, {
		name:    "kafka.tls.cert_file of another key",
		provoke: withKafkaTLS(kafkaCA.File, client.CertFile),
		command: relayLog, cause: "load the Kafka client certificate", remedy: "at a PEM certificate and its unencrypted key",
		apply: withKafkaTLS(kafkaCA.File, kafkaClient.CertFile),
	}, {
		name:    "unreadable password file",
		cluster: &rig.PostgresOptions{Passwords: true},
		provoke: inSequence(withRole("SUPERUSER PASSWORD 'secret'"), withConfig("postgres: {password_file: "+passwordFile+"}")),
		command: "check", cause: "read secret", remedy: "make the file readable by walpost's user",
		apply: func(s *scenario) { s.requireNoError(os.WriteFile(passwordFile, []byte("secret\n"), 0o600)) },
	}, {
		name:    "missing trust store",
		cluster: &rig.PostgresOptions{TLS: ca},
		provoke: withStores("postgres", "trust_file: missing.jks"),
		command: "check", cause: "load the trust store", remedy: "it must be JKS, PKCS#12 or PEM",
		apply: withStores("postgres", "trust_file: "+ca.File),
	}, {
		name:    "missing key store",
		cluster: &rig.PostgresOptions{TLS: ca, ClientCerts: true},
		provoke: inSequence(withSQL(`CREATE ROLE relay LOGIN SUPERUSER`), withStores("relay", "key_file: missing.jks, trust_file: "+ca.File)),
		command: "check", cause: "load the key store", remedy: "it must be JKS, PKCS#12, PEM or PKCS#8",
		apply: withStores("relay", fmt.Sprintf("key_file: %s, chain_file: %s, trust_file: %s", client.KeyFile, client.CertFile, ca.File)),
	}})
}

// insertUnsentRow leaves the event "a1" in the outbox of a slot that will not send it.
func (s *scenario) insertUnsentRow() {
	s.t.Helper()
	s.insertExpected("a1")
	s.startRelay("--backfill", "none")
}

func TestReplayRemedies(t *testing.T) {
	const replay = "replay --yes"
	runCases(t, []remedyCase{{
		name:    "empty --id",
		provoke: (*scenario).insertUnsentRow,
		command: replay + " --id=", cause: "is empty", remedy: "give it a value, or leave it out",
		apply: withCommand(replay + " --id=a1"),
	}, {
		name:    "--since after --until",
		provoke: (*scenario).insertUnsentRow,
		command: replay + " --since 0s --until 1h", cause: "is not before --until", remedy: "swap them",
		apply: withCommand(replay + " --since 1h --until 0s"),
	}, {
		name:    "illegal --to-topic",
		provoke: (*scenario).insertUnsentRow,
		command: replay + " --to-topic a/b", cause: "--to-topic", remedy: "name a legal topic",
		apply: func(s *scenario) { s.command = replay + " --to-topic " + s.Topic },
	}, {
		name:    "--to-topic is the checkpoint topic",
		provoke: (*scenario).insertUnsentRow,
		command: replay + " --to-topic walpost.checkpoints", cause: "reserved for checkpoints", remedy: "name another topic",
		apply: func(s *scenario) { s.command = replay + " --to-topic " + s.Topic },
	}, {
		name:    "negative --rate",
		provoke: (*scenario).insertUnsentRow,
		command: replay + " --rate=-1", cause: "--rate is", remedy: "or 0 for no cap",
		apply: withCommand(replay + " --rate 0"),
	}, {
		name:    "selection without rows",
		provoke: (*scenario).insertUnsentRow,
		command: replay + " --until 1h", cause: "there is nothing to send", remedy: "only rows that the table still holds can be replayed",
		apply: withCommand(replay),
	}, {
		name:    "--since without a time column",
		provoke: inSequence(withSQL(`ALTER TABLE outbox RENAME created_at TO moment`), (*scenario).insertUnsentRow),
		command: replay + " --since 1h", cause: "column to compare with", remedy: ", or leave the ",
		apply: withConfig("mapping: {columns: {time: moment}}"),
	}, {
		name: "row that cannot be built",
		provoke: inSequence(func(s *scenario) { s.insertExpected("b1") }, withSQL(`UPDATE outbox SET headers = '[1]'`),
			(*scenario).insertUnsentRow),
		command: replay, cause: "events were not sent", remedy: "then replay them by --id or --aggregate",
		apply: inSequence(withSQL(`UPDATE outbox SET headers = NULL`), withCommand(replay+" --id b1")),
	}})
}

func TestVerifyRemedies(t *testing.T) {
	const ignoreHeaders = "mapping: {columns: {headers: []}}"
	runCases(t, []remedyCase{{
		name:    "updated row",
		provoke: inSequence((*scenario).deliverEvent, withSQL(`UPDATE outbox SET payload = '{"edited": true}'`)),
		command: "verify", cause: "events are altered", remedy: "check whether their rows were updated",
		apply: withSQL(`UPDATE outbox SET payload = '{}'`),
	}, {
		name: "config that differs from the relay's",
		provoke: inSequence(withSQL(`ALTER TABLE outbox ALTER headers SET DEFAULT '[1]'`), withConfig(ignoreHeaders), (*scenario).deliverEvent,
			func(s *scenario) { s.Config = "mapping: {columns: {headers: headers}}" }),
		command: "verify", cause: "rows could not be checked", remedy: "give verify the relay's config",
		apply: withConfig(ignoreHeaders),
	}, {
		name:    "selection without rows",
		provoke: (*scenario).deliverEvent,
		command: "verify --until 1h", cause: "", remedy: "widen the selection, or let the relay catch up",
		apply: withCommand("verify"),
	}, {
		name:    "--record for another slot",
		provoke: (*scenario).deliverEvent,
		command: "verify --record --slot mistyped", cause: "has never run", remedy: "name the relay's slot with --slot",
		apply: func(s *scenario) { s.command = "verify --record --slot " + s.slot },
	}, {
		name:    "recovery that commits during --record",
		cluster: ownCluster(),
		provoke: func(s *scenario) {
			s.deliverEvent()
			s.stopRelay()
			// The pending change of era is that of a recovery which has yet to commit.
			recovery := s.Begin()
			recovery.Exec(`UPDATE walpost.slots SET era = era + 1`)
			s.startCommand()
			s.waitForCondition(`EXISTS (SELECT FROM pg_locks WHERE NOT granted)`)
			recovery.Commit()
		},
		command: "verify --record", cause: "while verify ran", remedy: "run it again",
		apply: func(*scenario) {}, // the runner repeats the command
	}, {
		name:    "missing TMPDIR",
		provoke: inSequence((*scenario).deliverEvent, func(s *scenario) { s.Env = append(s.Env, "TMPDIR="+filepath.Join(s.t.TempDir(), "missing")) }),
		command: "verify", cause: "use a temporary file", remedy: "point TMPDIR at a writable",
		apply: func(s *scenario) { s.Env = append(s.Env, "TMPDIR="+s.t.TempDir()) },
	}})
}
