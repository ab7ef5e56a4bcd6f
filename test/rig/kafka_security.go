package rig

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
)

// KafkaSecurity describes the authenticated listeners. Whoever uses them may do
// nothing until an ACL allows it.
type KafkaSecurity struct {
	// CA signs the brokers' certificate and verifies those of clients.
	CA *CA
	// Users maps names to passwords, for PLAIN and both SCRAM mechanisms.
	Users map[string]string
}

const (
	mutualTLSListener = "MTLS"
	saslListener      = "SASL"
	saslTLSListener   = "SASLTLS"
)

// MutualTLSAddr requires a client certificate, whose common name is the user.
func (k *Kafka) MutualTLSAddr() string { return k.addrOf(mutualTLSListener) }

// SASLAddr offers PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 and OAUTHBEARER without TLS.
func (k *Kafka) SASLAddr() string { return k.addrOf(saslListener) }

// SASLTLSAddr offers the mechanisms of SASLAddr over TLS.
func (k *Kafka) SASLTLSAddr() string { return k.addrOf(saslTLSListener) }

// secure adds the listeners and returns the properties that they need.
func (k *Kafka) secure(t T) map[string]string {
	t.Helper()
	for _, b := range k.Brokers {
		b.addListener(t, mutualTLSListener, "SSL")
		b.addListener(t, saslListener, "SASL_PLAINTEXT")
		b.addListener(t, saslTLSListener, "SASL_SSL")
	}
	cert := k.opts.Security.CA.Server(t)
	keystore := filepath.Join(filepath.Dir(cert.KeyFile), "keystore.pem")
	writeFile(t, keystore, readFile(cert.KeyFile)+readFile(cert.CertFile))
	properties := map[string]string{
		"authorizer.class.name":              "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"super.users":                        "User:ANONYMOUS", // the plain listeners: the brokers and the rig
		"ssl.keystore.type":                  "PEM",
		"ssl.keystore.location":              keystore,
		"ssl.truststore.type":                "PEM",
		"ssl.truststore.location":            k.opts.Security.CA.File,
		"ssl.principal.mapping.rules":        "RULE:^CN=(.*)$/$1/",
		"listener.name.mtls.ssl.client.auth": "required",
		"sasl.enabled.mechanisms":            "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
	}
	var users strings.Builder
	for user, password := range k.opts.Security.Users {
		fmt.Fprintf(&users, " user_%s=%q", user, password)
	}
	for mechanism, module := range map[string]string{
		"plain":         "plain.PlainLoginModule required" + users.String(),
		"scram-sha-256": "scram.ScramLoginModule required",
		"scram-sha-512": "scram.ScramLoginModule required",
		"oauthbearer":   `oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker"`,
	} {
		for _, name := range []string{saslListener, saslTLSListener} {
			key := "listener.name." + strings.ToLower(name) + "." + mechanism + ".sasl.jaas.config"
			properties[key] = "org.apache.kafka.common.security." + module + ";"
		}
	}
	return properties
}

// OAuthToken returns an unsigned JWT that the OAUTHBEARER listeners accept.
func OAuthToken(user string, lifetime time.Duration) string {
	encode := func(s string) string { return base64.RawURLEncoding.EncodeToString([]byte(s)) }
	now := time.Now()
	claims := fmt.Sprintf(`{"sub":%q,"iat":%d,"exp":%d}`, user, now.Unix(), now.Add(lifetime).Unix())
	return encode(`{"alg":"none"}`) + "." + encode(claims) + "."
}

// SetSCRAMPassword creates a SCRAM user or changes its password. PLAIN passwords
// are fixed at the start.
func (c *KafkaClient) SetSCRAMPassword(t T, user, password string) {
	t.Helper()
	// One request cannot alter a user twice.
	for _, mechanism := range []kadm.ScramMechanism{kadm.ScramSha256, kadm.ScramSha512} {
		retry(t, "set the password of "+user, func(ctx context.Context) error {
			altered, err := c.Admin.AlterUserSCRAMs(ctx, nil, []kadm.UpsertSCRAM{{User: user, Mechanism: mechanism, Iterations: 4096, Password: password}})
			return cmp.Or(err, altered.Error())
		})
	}
}

// ACL allows a user some operations on one resource: a topic, a transactional
// id, or with neither the cluster.
type ACL struct {
	User                   string
	Topic, TransactionalID string
	// Prefixed extends it to every resource whose name starts so.
	Prefixed   bool
	Operations []kadm.ACLOperation
}

// Allow creates the ACL and waits until a broker applies it.
func (c *KafkaClient) Allow(t T, acl ACL) {
	t.Helper()
	retry(t, "create an ACL", func(ctx context.Context) error {
		_, err := c.Admin.CreateACLs(ctx, acl.builder())
		return cmp.Or(err, c.expectACLs(ctx, acl, len(acl.Operations)))
	})
}

// Revoke deletes the ACL and waits until a broker has dropped it.
func (c *KafkaClient) Revoke(t T, acl ACL) {
	t.Helper()
	retry(t, "delete an ACL", func(ctx context.Context) error {
		_, err := c.Admin.DeleteACLs(ctx, acl.builder())
		return cmp.Or(err, c.expectACLs(ctx, acl, 0))
	})
}

func (c *KafkaClient) expectACLs(ctx context.Context, acl ACL, want int) error {
	results, err := c.Admin.DescribeACLs(ctx, acl.builder())
	found := 0
	for _, result := range results {
		err = cmp.Or(err, result.Err)
		found += len(result.Described)
	}
	if err == nil && found != want {
		return fmt.Errorf("%d matching ACLs, want %d", found, want)
	}
	return err
}

func (acl ACL) builder() *kadm.ACLBuilder {
	b := kadm.NewACLs().Allow("User:" + acl.User).AllowHosts("*").Operations(acl.Operations...).ResourcePatternType(kadm.ACLPatternLiteral)
	if acl.Prefixed {
		b.ResourcePatternType(kadm.ACLPatternPrefixed)
	}
	switch {
	case acl.Topic != "":
		return b.Topics(acl.Topic)
	case acl.TransactionalID != "":
		return b.TransactionalIDs(acl.TransactionalID)
	default:
		return b.Clusters()
	}
}
