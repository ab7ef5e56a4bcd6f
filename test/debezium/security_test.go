package debezium_test

import (
	"crypto/tls"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

const storePassword = "s3cret-store"

// javaStores has keytool write the identity of user "relay" and the authority's certificate.
func javaStores(t *testing.T, kind string) (keys, trust string) {
	t.Helper()
	dir, files := t.TempDir(), ca.Client(t, "relay")
	id, err := tls.LoadX509KeyPair(files.CertFile, files.KeyFile)
	if err != nil {
		t.Fatal(err)
	}
	imported, err := pkcs12.Modern.Encode(id.PrivateKey, id.Leaf, nil, storePassword)
	if err != nil {
		t.Fatal(err)
	}
	keys, trust = filepath.Join(dir, "keys."+kind), filepath.Join(dir, "trust."+kind)
	storeType := strings.Replace(kind, "p12", "pkcs12", 1)
	rig.Keytool(t, "-importkeystore", "-srckeystore", save(t, filepath.Join(dir, "imported"), string(imported)), "-srcstorepass", storePassword,
		"-destkeystore", keys, "-deststoretype", storeType, "-deststorepass", storePassword)
	rig.Keytool(t, "-importcert", "-file", ca.File, "-keystore", trust, "-storetype", storeType, "-storepass", storePassword)
	return keys, trust
}

func TestJavasStoresAndLoginsWorkAsTheyAreAndConverted(t *testing.T) {
	s := newSiteOn(t, rig.PostgresOptions{TLS: ca, ClientCerts: true})
	jksKeys, jksTrust := javaStores(t, "jks")
	p12Keys, p12Trust := javaStores(t, "p12")
	s.set("database.user=relay", "database.sslmode=verify-full", "database.sslrootcert="+ca.File,
		"database.sslkey="+p12Keys, "database.sslpassword="+storePassword, stringValue)
	s.Exec(`CREATE ROLE relay LOGIN SUPERUSER`)
	s.asDebeziumLeftIt()
	kafka.Allow(t, rig.ACL{User: "relay", Topic: s.Topic, Operations: []kadm.ACLOperation{kadm.OpAll}})

	dir, file := t.TempDir(), connectorFile(t, s.keys)
	authority, err := os.ReadFile(ca.File)
	if err != nil {
		t.Fatal(err)
	}
	save(t, filepath.Join(dir, "cluster-ca", "ca.crt"), string(authority))
	save(t, filepath.Join(dir, "user", "password"), kafkaPassword)
	trusting := "producer.ssl.truststore.password=" + storePassword + "\nproducer.ssl.truststore.location="
	workers := [][2]string{
		{"jks", fmt.Sprintf("bootstrap.servers=%s\nproducer.security.protocol=SSL\n%s%s\nproducer.ssl.keystore.location=%s\nproducer.ssl.keystore.password=%s\n",
			kafka.MutualTLSAddr(), trusting, jksTrust, jksKeys, storePassword)},
		{"jaas", fmt.Sprintf("bootstrap.servers=%s\nproducer.security.protocol=SASL_SSL\n%s%s\nproducer.sasl.mechanism=SCRAM-SHA-256\n"+
			"producer.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \\\n  username=\"relay\" password='%s';\n",
			kafka.SASLTLSAddr(), trusting, p12Trust, kafkaPassword)},
		{"strimzi", fmt.Sprintf("kind: KafkaConnect\nspec:\n  bootstrapServers: %s\n  tls: {trustedCertificates: [{secretName: cluster-ca, pattern: '*.crt'}]}\n"+
			"  authentication: {type: scram-sha-512, username: relay, passwordSecret: {secretName: user, password: password}}\n", kafka.SASLTLSAddr())},
	}
	var ids []string
	deliver := func(id string, cmd rig.Command) {
		t.Helper()
		ids = append(ids, id)
		s.Insert(id)
		relay := rig.StartRelay(t, cmd)
		s.expect(ids...)
		s.Stop(relay)
		if text := relay.Log() + cmd.Config; strings.Contains(text, "s3cret") {
			t.Fatalf("a password is in:\n%s", text)
		}
	}
	for _, worker := range workers {
		source := []string{file, "--worker", save(t, filepath.Join(dir, worker[0]), worker[1]), "--secrets", dir}
		deliver(worker[0], rig.Command{Args: append([]string{"--debezium"}, source...)})

		// Only the variables that the converted file asks for are set.
		converted := rig.Command{Config: rig.MustRun(t, append([]string{"debezium", "convert"}, source...)...)}
		for variable, value := range map[string]string{
			"DATABASE_SSLPASSWORD": storePassword, "KAFKA_TRUSTSTORE_PASSWORD": storePassword, "KAFKA_KEYSTORE_PASSWORD": storePassword, "KAFKA_PASSWORD": kafkaPassword,
		} {
			if strings.Contains(converted.Config, "# Before running, set "+variable+" ") {
				converted.Env = append(converted.Env, variable+"="+value)
			}
		}
		deliver(worker[0]+"-converted", converted)
	}

	s.Insert("refused")
	relay := s.Launch("--debezium", file, "--worker", filepath.Join(dir, "jks"), "--set", "ssl.keystore.password=s3cret-wrong")
	relay.WaitLog("load the key store")
	shop.Mentions(t, relay.Log(), jksKeys, "check its path and passwords")
	equal(t, "whether the log has a password", strings.Contains(relay.Log(), "s3cret"), false)
}
