package connector

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strings"

	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/keystore"
)

// Apply lays the connector's connections, slot, topics, delivery and snapshot mode over cfg.
// It leaves the Postgres URL and the brokers alone if the files give none, and also
// a backfill that the user has chosen.
func (c *Connector) Apply(cfg *config.Config) {
	w := writer{reader: &reader{settings: c.settings, asked: map[string]bool{}}}
	w.apply(cfg)
}

// checkConnection finds the mistakes in what Apply reads, so that Apply cannot fail.
func (r *reader) checkConnection() { (&writer{reader: r}).apply(&config.Config{}) }

// writer fills a config, with values for use or for printing.
type writer struct {
	*reader
	portable bool
	needs    []string
}

func (w *writer) value(key string) string {
	if text := w.text(key, ""); !w.portable {
		return text
	}
	return w.settings[key].portable
}

// secret replaces, for printing, any secret but a reference by a new variable.
func (w *writer) secret(key, variable string) string {
	if s := w.settings[key]; !w.portable || s.indirect || s.text == "" {
		return w.value(key)
	}
	w.needs = append(w.needs, fmt.Sprintf("set %s to the value of %s", variable, strings.TrimPrefix(key, producer)))
	return "${" + variable + "}"
}

// secretOrFile prefers the file that a secret came from, which is read at each connection.
func (w *writer) secretOrFile(key, variable string) (text, file string) {
	if file := w.settings[key].file; file != "" {
		return "", file
	}
	return w.secret(key, variable), ""
}

// textOrFile is secretOrFile for a certificate.
func (w *writer) textOrFile(key string) (text, file string) {
	if file := w.settings[key].file; file != "" {
		return "", file
	}
	return w.value(key), ""
}

func (w *writer) apply(cfg *config.Config) {
	snapshot := config.BackfillAll
	if mode := w.word("snapshot.mode"); mode == "no_data" || mode == "never" {
		snapshot = config.BackfillNone
	}
	if cfg.Backfill == (config.Backfill{}) || cfg.Backfill == config.Default().Backfill {
		cfg.Backfill.Mode = snapshot
	}
	// A worker that has it enabled uses transactions whether or not the connector asks.
	if w.word("exactly.once.support") == "required" || w.word("exactly.once.source.support") == "enabled" {
		cfg.Delivery = config.ExactlyOnce
		w.warn("exactly-once", "starts with walpost's first record: at a takeover, what Debezium sent beyond its slot's position is sent once more")
	}
	// A connector that names no store leaves walpost.yaml's in force.
	cfg.Postgres.Stores = cmp.Or(w.postgres(&cfg.Postgres), cfg.Postgres.Stores)
	cfg.Kafka.TLS.Stores = cmp.Or(w.kafka(&cfg.Kafka), cfg.Kafka.TLS.Stores)
}

var quoteKeyword = strings.NewReplacer(`\`, `\\`, `'`, `\'`)

func (w *writer) postgres(pg *config.Postgres) (stores keystore.Stores) {
	pg.Slot, pg.Publication = cmp.Or(w.value("slot.name"), "debezium"), cmp.Or(w.value("publication.name"), "dbz_publication")
	if w.text("database.password", "") != "" {
		pg.Password, pg.PasswordFile = w.secretOrFile("database.password", "DATABASE_PASSWORD")
	}
	w.number("database.port", 5432, 1)
	keywords := []string{"hostname", "port", "dbname", "user", "sslmode", "sslrootcert"}
	key := w.text("database.sslkey", "")
	if w.text("database.sslpassword", "") != "" || key != "" && !slices.Contains([]string{".pem", ".key"}, filepath.Ext(key)) {
		stores.KeyFile, stores.KeyPassword = w.value("database.sslkey"), w.secret("database.sslpassword", "DATABASE_SSLPASSWORD")
		if !slices.Contains([]string{".p12", ".pfx"}, filepath.Ext(key)) {
			stores.ChainFile = w.value("database.sslcert")
		}
	} else {
		keywords = append(keywords, "sslcert", "sslkey")
	}
	if w.text("database.hostname", "") == "" {
		return stores
	}
	var pairs []string
	for _, keyword := range keywords {
		value := w.value("database." + keyword)
		if keyword == "sslmode" && !w.settings["database.sslmode"].indirect {
			value = strings.ToLower(value)
		}
		if value != "" {
			pairs = append(pairs, strings.Replace(keyword, "hostname", "host", 1)+"='"+quoteKeyword.Replace(value)+"'")
		}
	}
	pg.URL = strings.Join(pairs, " ")
	return stores
}

func (w *writer) kafka(k *config.Kafka) (stores keystore.Stores) {
	if brokers := config.SplitList(w.value(producer + "bootstrap.servers")); len(brokers) > 0 {
		for i, broker := range brokers {
			if _, addr, ok := strings.Cut(broker, "://"); ok { // Java ignores a listener's name
				brokers[i] = addr
			}
		}
		k.Brokers = brokers
	}
	k.ClientID = cmp.Or(w.value(producer+"client.id"), k.ClientID)
	if key := producer + "compression.type"; w.text(key, "") != "" {
		k.Compression = config.Word(w.word(key))
	}
	if size := w.number(producer+"max.request.size", 0, 1000); size > 0 {
		k.MaxRecordSize = min(config.Size(size), 90<<20)
	}
	if topics := w.topicRules(); topics != nil && w.word("topic.creation.enable") == "true" {
		k.CreateTopics = topics
	}
	protocol := w.word(producer + "security.protocol")
	if strings.HasPrefix(protocol, "sasl_") {
		k.SASL = w.sasl()
	}
	if !strings.HasSuffix(protocol, "ssl") {
		return stores
	}
	k.TLS.Enabled = true
	const ssl = producer + "ssl."
	stores.TrustPEM, stores.TrustFile = w.textOrFile(ssl + "truststore.certificates")
	stores.ChainPEM, stores.ChainFile = w.textOrFile(ssl + "keystore.certificate.chain")
	stores.KeyPEM, stores.KeyFile = w.secretOrFile(ssl+"keystore.key", "KAFKA_KEYSTORE_KEY")
	stores.TrustFile = cmp.Or(stores.TrustFile, w.value(ssl+"truststore.location"))
	stores.KeyFile = cmp.Or(stores.KeyFile, w.value(ssl+"keystore.location"))
	stores.TrustPassword = w.secret(ssl+"truststore.password", "KAFKA_TRUSTSTORE_PASSWORD")
	stores.StorePassword = w.secret(ssl+"keystore.password", "KAFKA_KEYSTORE_PASSWORD")
	stores.KeyPassword = w.secret(ssl+"key.password", "KAFKA_KEY_PASSWORD")
	algorithm, given := w.settings[hostCheck]
	stores.AnyHost = given && algorithm.text == ""
	return stores
}

func (w *writer) sasl() config.SASL {
	s := config.SASL{Mechanism: config.Word(strings.ToLower(w.text(producer+"sasl.mechanism", "GSSAPI")))}
	user, password := jaasOptions+"username", jaasOptions+"password"
	switch s.Mechanism {
	case config.SASLPlain, config.SASLScram256, config.SASLScram512:
	case config.SASLOAuth:
		const oauth = producer + "sasl.oauthbearer."
		s.TokenURL = w.value(oauth + "token.endpoint.url")
		if file, ok := strings.CutPrefix(s.TokenURL, "file:"); ok {
			s.TokenURL, s.TokenFile = "", filepath.Clean(file)
		} else if s.TokenURL == "" {
			w.fail(oauth+"token.endpoint.url", "is missing, and %s to get a token", customCode)
		}
		if scope := cmp.Or(w.value(oauth+"scope"), w.value(jaasOptions+"scope")); scope != "" {
			s.Scopes = strings.Fields(scope)
		}
		s.Extensions = w.below(jaasOptions + "extension_")
		if user, password = jaasOptions+"clientId", jaasOptions+"clientSecret"; w.text(user, "") == "" {
			user, password = oauth+"client.credentials.client.id", oauth+"client.credentials.client.secret"
		}
	default:
		w.fail(producer+"sasl.mechanism", "%q is refused; it may be PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER", s.Mechanism)
		return s
	}
	if s.TokenFile == "" && (w.text(user, "") == "" || w.text(password, "") == "") {
		w.fail(jaasKey, "must give the login for %s", s.Mechanism)
	}
	s.Username = w.value(user)
	s.Password, s.PasswordFile = w.secretOrFile(password, "KAFKA_PASSWORD")
	return s
}

// below returns the settings under a prefix, or nil.
func (w *writer) below(prefix string) (found map[string]string) {
	for key := range w.settings {
		if name, ok := strings.CutPrefix(key, prefix); ok {
			if found == nil {
				found = map[string]string{}
			}
			found[name] = w.value(key)
		}
	}
	return found
}

// topicRules returns a rule for each group and then the default one, which the groups inherit from.
func (w *writer) topicRules() (rules config.TopicRules) {
	const prefix = "topic.creation."
	groups := slices.DeleteFunc(w.list(prefix+"groups"), func(group string) bool { return group == "default" })
	if len(groups) == 0 && w.below(prefix+"default.") == nil {
		return nil
	}
	read := func(group string, inherited config.TopicRule) config.TopicRule {
		group = prefix + group + "."
		rule := config.TopicRule{
			Match: w.patterns(group + "include"), Except: w.patterns(group + "exclude"),
			Partitions:  w.number(group+"partitions", inherited.Partitions, -1),
			Replication: int16(min(w.number(group+"replication.factor", int32(inherited.Replication), -1), math.MaxInt16)),
			Config:      map[string]string{},
		}
		maps.Copy(rule.Config, inherited.Config)
		maps.Copy(rule.Config, w.below(group))
		for _, own := range []string{"include", "exclude", "partitions", "replication.factor"} {
			delete(rule.Config, own)
		}
		return rule
	}
	fallback := read("default", config.TopicRule{})
	if fallback.Partitions == 0 || fallback.Replication == 0 {
		w.fail(prefix+"default", "needs both partitions and replication.factor; -1 takes the broker's default")
	}
	for _, group := range groups {
		if rule := read(group, fallback); rule.Match != "" { // a group without include matches nothing
			rules = append(rules, rule)
		}
	}
	fallback.Match, fallback.Except = "", ""
	return append(rules, fallback)
}
