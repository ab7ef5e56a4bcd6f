// Package cluster holds the end-to-end tests that need a Kafka of a special kind.
package cluster

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

var (
	// secured has ACLs on, and creates no topic by itself.
	secured *rig.Kafka
	ca      *rig.CA
)

const (
	password = "kafka-secret"
	// plainLogin is the kafka.sasl entry of the user "relay".
	plainLogin = "sasl: {mechanism: plain, username: relay, password: " + password + "}"
)

func TestMain(m *testing.M) {
	rig.Main(func(p *rig.Program) int {
		ca = rig.NewCA(p)
		secured = rig.StartKafka(p, rig.KafkaOptions{
			Properties: map[string]string{
				"auto.create.topics.enable": "false", "socket.request.max.bytes": requestLimit, "transaction.max.timeout.ms": "60000",
			},
			Security: &rig.KafkaSecurity{CA: ca, Users: map[string]string{"relay": password}},
		})
		return m.Run()
	})
}

func allowWrite(t *testing.T, topic string) {
	secured.Allow(t, rig.ACL{User: "relay", Topic: topic, Operations: []kadm.ACLOperation{kadm.OpWrite}})
}

func writeFile(t *testing.T, path, content string) string {
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func secretFile(t *testing.T, content string) string {
	return writeFile(t, filepath.Join(t.TempDir(), "secret"), content)
}

func tokenServer(t *testing.T) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if id, secret, _ := r.BasicAuth(); id != "client" || secret != password {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprintf(w, `{"access_token": %q}`, rig.OAuthToken("relay", time.Hour))
	}))
	t.Cleanup(server.Close)
	return server.URL
}

// Each login has exactly the one ACL that the manual asks for.
func TestEveryKafkaLoginWorksWithWriteOnTheTopicAlone(t *testing.T) {
	client := ca.Client(t, "relay")
	overTLS := "tls: {ca_file: " + ca.File + "}, "
	login := "username: relay, password_file: " + secretFile(t, "\ufeff"+password+"\r\n")
	for name, c := range map[string]struct{ addr, config string }{
		"client certificate": {secured.MutualTLSAddr(), fmt.Sprintf("tls: {ca_file: %s, cert_file: %s, key_file: %s}", ca.File, client.CertFile, client.KeyFile)},
		"PLAIN":              {secured.SASLTLSAddr(), overTLS + "sasl: {mechanism: PLAIN, " + login + "}"},
		"SCRAM-SHA-256":      {secured.SASLAddr(), "sasl: {mechanism: SCRAM-SHA-256, " + login + "}"},
		"SCRAM-SHA-512":      {secured.SASLTLSAddr(), overTLS + "sasl: {mechanism: scram-sha-512, " + login + "}"},
		"OAUTHBEARER file":   {secured.SASLTLSAddr(), overTLS + "sasl: {mechanism: OAUTHBEARER, token_file: " + secretFile(t, rig.OAuthToken("relay", time.Hour)) + "}"},
		"OAUTHBEARER client": {secured.SASLTLSAddr(), overTLS + "sasl: {mechanism: OAUTHBEARER, username: client, password: " + password + ", token_url: '" + tokenServer(t) + "'}"},
	} {
		t.Run(name, func(t *testing.T) {
			s := shop.Open(t, secured)
			secured.CreateTopic(t, s.Topic, 1)
			allowWrite(t, s.Topic)
			s.Brokers, s.Config = c.addr, "kafka: {"+c.config+"}"
			s.Relay()
			s.Insert("a1")
			s.Expect("a1")
		})
	}
}

func TestKafkaSecurityMistakesNameAFixThatWorks(t *testing.T) {
	client := ca.Client(t, "relay")
	trusted := "tls: {ca_file: " + ca.File + "}"
	mutualTLS := fmt.Sprintf("tls: {ca_file: %s, cert_file: %s, key_file: %s}", ca.File, client.CertFile, client.KeyFile)
	oauth := "sasl: {mechanism: OAUTHBEARER, username: client, token_url: '" + tokenServer(t) + "', password: "
	for name, c := range map[string]struct{ addr, config, remedy, fixedConfig string }{
		"no TLS":                {secured.SASLTLSAddr(), "", "make kafka.tls", trusted + ", " + plainLogin},
		"no SASL":               {secured.SASLAddr(), "", "kafka.sasl match this listener", plainLogin},
		"unknown CA":            {secured.MutualTLSAddr(), "tls: {enabled: true}", "kafka.tls.ca_file", mutualTLS},
		"no client certificate": {secured.MutualTLSAddr(), trusted, "with a client certificate", mutualTLS},
		"disabled mechanism":    {secured.MutualTLSAddr(), mutualTLS + ", " + plainLogin, "set kafka.sasl.mechanism", mutualTLS},
		"wrong OAuth secret":    {secured.SASLAddr(), oauth + "stale}", "check kafka.sasl.token_url", oauth + password + "}"},
	} {
		t.Run(name, func(t *testing.T) {
			s := shop.Open(t, secured)
			secured.CreateTopic(t, s.Topic, 1)
			allowWrite(t, s.Topic)
			s.Brokers, s.Config = c.addr, "kafka: {"+c.config+"}"
			relay := s.Launch()
			relay.WaitUnready(c.remedy)
			s.Stop(relay)
			s.Config = "kafka: {" + c.fixedConfig + "}"
			s.Relay()
			s.Insert("a1")
			s.Expect("a1")
		})
	}
}

func TestBlockedRouteIsNamedAndRecoversWithoutARestart(t *testing.T) {
	s := shop.Open(t, secured)
	file := secretFile(t, "stale-secret")
	s.Brokers, s.Config = secured.SASLAddr(), "kafka: {sasl: {mechanism: scram-sha-256, username: relay, password_file: "+file+"}}"
	open := s.Topic + "-open"
	secured.CreateTopic(t, open, 1)
	allowWrite(t, open)
	relay := s.Launch()
	body := relay.WaitUnready("refused the login")
	s.Insert("a1", "a2")
	s.Exec(`INSERT INTO outbox (id, aggregate_type) VALUES ('flows', $1 || '-open')`, s.Aggregate)

	writeFile(t, file, password)
	shop.Mentions(t, relay.WaitUnready(`denies access to topic "`+s.Topic+`"`), "dead-letters park --topic "+s.Topic)
	secured.WaitIDs(t, []string{"flows"}, open)
	allowWrite(t, s.Topic)
	relay.WaitUnready(`topic "` + s.Topic + `" does not exist`)
	secured.CreateTopic(t, s.Topic, 1)
	s.Expect("a1", "a2")
	relay.WaitReady()
	if n := rig.Value[int](s.Postgres, `SELECT count(*) FROM walpost.dead_letters`); n != 0 {
		t.Fatalf("%d events were dead-lettered", n)
	}
	if text := body + relay.Log(); strings.Contains(text, "stale-secret") || strings.Contains(text, password) {
		t.Fatal("a password reached the log or /readyz")
	}
}

func TestRelayCreatesTopicsWithCreateAndWrite(t *testing.T) {
	s := shop.Open(t, secured)
	secured.Allow(t, rig.ACL{User: "relay", Topic: s.Topic, Operations: []kadm.ACLOperation{kadm.OpWrite, kadm.OpCreate}})
	s.Brokers = secured.SASLAddr()
	s.Config = "kafka: {create_topics: {partitions: 2, replication: 1}, sasl: {mechanism: plain, username: relay, password: " + password + "}}"
	relay := s.Relay()
	s.Insert("a1")
	s.Expect("a1")
	relay.WaitLog("weak replication")
}

func TestExactlyOnceNamesEachMissingACLAndNeedsNoOther(t *testing.T) {
	s := shop.Open(t, secured)
	secured.CreateTopic(t, s.Topic, 1)
	secured.CreateTopic(t, "walpost.checkpoints", 1)
	allowWrite(t, s.Topic)
	s.Brokers = secured.SASLAddr()
	s.Config = "delivery: exactly-once\nkafka: {transactional_id: shop, sasl: {mechanism: plain, username: relay, password: " + password + "}}"
	relay := s.Launch()
	relay.WaitUnready("Write on this transactional id")
	s.Walpost(1, "check", "Write on this transactional id")
	s.Insert("a1")
	secured.Allow(t, rig.ACL{User: "relay", TransactionalID: "shop", Operations: []kadm.ACLOperation{kadm.OpWrite}})
	relay.WaitUnready("Read and Write")
	s.Walpost(1, "check", "Read and Write")
	secured.Allow(t, rig.ACL{User: "relay", Topic: "walpost.checkpoints", Operations: []kadm.ACLOperation{kadm.OpRead, kadm.OpWrite}})
	s.Expect("a1")
	s.Walpost(0, "check", "no ACL denies")
}

func TestPostgresClientCertificateWithExactlyTheDocumentedPrivileges(t *testing.T) {
	s := shop.Bare(t, secured, rig.PostgresOptions{TLS: ca, ClientCerts: true}).WithOutbox()
	secured.CreateTopic(t, s.Topic, 1)
	s.Exec(`CREATE ROLE relay LOGIN`)
	s.Exec(rig.MustRun(t, "init", "--print", "--role", "relay"))
	s.Insert("a1")
	client := ca.Client(t, "relay")
	params := map[string]string{"sslmode": "verify-full", "sslrootcert": rig.NewCA(t).File, "sslcert": client.CertFile, "sslkey": client.KeyFile}
	s.URL = s.URLWith(rig.URLOptions{User: "relay", Params: params})
	s.Walpost(1, "run", "sslrootcert")
	params["sslrootcert"] = ca.File
	s.URL = s.URLWith(rig.URLOptions{User: "relay", Params: params})

	// Backfill, a backlog read in gulps, a dead letter, drop and recover.
	s.Stop(s.Relay("--backfill", "all"))
	s.InsertMany("e", 5000, 300)
	s.Exec(`INSERT INTO outbox (id, aggregate_id) VALUES ('no-topic', 'a')`)
	s.Insert("a2")
	time.Sleep(time.Second) // makes the backlog old enough to be one
	s.Relay()
	s.WaitConfirmed("walpost")
	s.Walpost(0, "dead-letters discard --yes 1")
	secured.WaitIDs(t, []string{"a2"}, s.Topic)
	s.Expect(append(append([]string{"a1"}, shop.Numbered("e", 5000)...), "a2")...)
	s.Walpost(0, "drop --yes")
	s.Walpost(0, "recover --accept-gap --yes")
}

func TestRotatedPostgresPasswordIsReadAtTheNextConnection(t *testing.T) {
	s := shop.Bare(t, secured, rig.PostgresOptions{Passwords: true}).WithOutbox()
	secured.CreateTopic(t, s.Topic, 1)
	s.Exec(`CREATE ROLE relay LOGIN SUPERUSER PASSWORD 'first'`)
	file := secretFile(t, "first\n")
	s.URL, s.Config = s.URLWith(rig.URLOptions{User: "relay"}), "postgres: {password_file: "+file+"}"
	relay := s.Relay()
	s.Exec(`ALTER ROLE relay PASSWORD 'second'`)
	s.Exec(`SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'relay'`)
	relay.WaitUnready("password authentication failed")
	writeFile(t, file, "second\n")
	s.Insert("a1")
	s.Expect("a1")
}
