package config

import (
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/walpost/walpost/internal/fault"
)

var (
	slotName  = regexp.MustCompile(`^[a-z0-9_]{1,63}$`)
	topicName = regexp.MustCompile(`^[A-Za-z0-9._-]{1,249}$`)
)

// mistakes collects everything wrong with a config, to be reported together.
type mistakes []error

func (m *mistakes) unless(ok bool, format string, args ...any) {
	if !ok {
		*m = append(*m, fmt.Errorf(format, args...))
	}
}

func (m *mistakes) oneOf(key string, got Word, choices ...Word) {
	m.unless(slices.Contains(choices, got), "%s is %q; choose one of %s", key, got, choices)
}

func (m *mistakes) address(key, addr string) {
	_, port, err := net.SplitHostPort(addr)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	m.unless(err == nil, "%s: %q is not HOST:PORT", key, addr)
}

// Validate reports every mistake at once, and fills in the publication's default.
func (c *Config) Validate() error {
	if c.Postgres.Publication == "" {
		c.Postgres.Publication = c.Postgres.Slot
	}
	var m mistakes
	c.Postgres.validate(&m)
	c.Kafka.validate(&m)
	c.Cleanup.validate(&m)
	c.validateContracts(&m)
	c.validateModes(&m)
	c.validateTimeZones(&m)
	for _, table := range c.Tables {
		m.unless(table.Name != "", "tables: an entry has no name")
	}
	m.oneOf("backfill.mode (--backfill)", c.Backfill.Mode, BackfillAuto, BackfillAll, BackfillNone)
	m.oneOf("dead_letters.mode", c.DeadLetters.Mode, DeadLettersStore, DeadLettersHalt)
	m.unless(c.DeadLetters.Limit > 0, "dead_letters.limit must be 1 or more; for no dead letters set dead_letters.mode: halt")
	m.unless(c.Buffer >= 64_000, "buffer must be 64kB or more; write a unit, such as 8MB")
	m.unless(c.MaxRate >= 0, "max_rate must be a number of events a second, or 0 for no cap")
	m.unless(c.ShutdownTimeout > 0, "shutdown_timeout must be above 0s")
	m.unless(c.StallTimeout >= time.Second, "stall_timeout must be at least 1s")
	m.address("listen (--listen)", c.Listen)
	m.oneOf("log.level", c.Log.Level, "debug", "info", "warn", "error")
	m.oneOf("log.format", c.Log.Format, "auto", "text", "json")
	if len(m) > 0 {
		return fault.New(fault.Usage, "%w", errors.Join(m...))
	}
	return nil
}

func (c *Config) validateModes(m *mistakes) {
	c.Delivery = Word(strings.ReplaceAll(string(c.Delivery), "_", "-"))
	m.oneOf("source", c.Source, SourceWAL, SourcePoll)
	m.oneOf("delivery", c.Delivery, AtLeastOnce, ExactlyOnce)
	m.unless(topicName.MatchString(c.Kafka.CheckpointTopic), "kafka.checkpoint_topic is not a legal topic name")
	m.unless(c.Poll.Interval >= time.Millisecond, "poll.interval must be 1ms or more")
	m.unless(c.Poll.Batch > 0 && c.Poll.Batch <= 100_000, "poll.batch must be between 1 and 100000")
	if c.Source != SourcePoll {
		return
	}
	m.unless(c.Poll.Interval <= c.Postgres.Timeout/2, "poll.interval must be at most half of postgres.timeout, after which a silent poller loses its share")
	m.unless(c.Delivery != ExactlyOnce, "delivery: exactly-once needs source: wal, since polled rows have no position to checkpoint")
	m.unless(c.Messages.Prefix == "", "messages.prefix needs source: wal")
	m.unless(c.Backfill == Backfill{Mode: BackfillAuto}, "backfill needs source: wal; polling sends every unmarked row, so mark the ones to skip")
}

func (p *Postgres) validate(m *mistakes) {
	m.unless(slotName.MatchString(p.Slot),
		"postgres.slot (--slot) is %q; use 1 to 63 lower-case letters, digits and underscores", p.Slot)
	m.unless(p.Publication == p.Slot || len(p.Publication) <= 63, "postgres.publication is longer than 63 bytes")
	m.unless(p.Password == "" || p.PasswordFile == "", "give postgres.password or postgres.password_file, not both")
	m.unless(p.Timeout >= time.Second && p.Timeout <= time.Hour, "postgres.timeout must be between 1s and 1h")
}

func (k *Kafka) validate(m *mistakes) {
	for i, broker := range k.Brokers {
		// Listener URLs are often pasted from a broker's own config.
		if scheme, addr, ok := strings.Cut(broker, "://"); ok && strings.EqualFold(scheme, "plaintext") {
			k.Brokers[i] = addr
		}
		m.address("kafka.brokers (--kafka)", k.Brokers[i])
	}
	m.oneOf("kafka.compression", k.Compression, "none", "gzip", "snappy", "lz4", "zstd")
	m.unless(k.Timeout >= time.Second && k.Timeout <= time.Hour, "kafka.timeout must be between 1s and 1h")
	m.unless(k.MaxRecordSize >= 1000 && k.MaxRecordSize <= LargestRecordSize, "kafka.max_record_size must be between 1kB and 90MiB")
	for _, rule := range k.CreateTopics {
		m.unless((rule.Partitions > 0 || rule.Partitions == -1) && (rule.Replication > 0 || rule.Replication == -1),
			"kafka.create_topics needs both partitions and replication; -1 takes the broker's default")
		for _, pattern := range []string{rule.Match, rule.Except} {
			_, err := regexp.Compile(pattern)
			m.unless(err == nil, "kafka.create_topics: %v", err)
		}
	}
	m.unless((k.TLS.CertFile == "") == (k.TLS.KeyFile == ""), "kafka.tls needs cert_file and key_file together")
	k.SASL.validate(m)
}

func (s *SASL) validate(m *mistakes) {
	login := s.Username != "" && (s.Password == "") != (s.PasswordFile == "")
	const needsLogin = "kafka.sasl needs a username, and either password or password_file"
	switch s.Mechanism {
	case "":
		m.unless(s.Username+s.Password+s.PasswordFile+s.TokenFile+s.TokenURL == "", "kafka.sasl has credentials but no mechanism")
	case SASLOAuth:
		m.unless((s.TokenFile == "") != (s.TokenURL == ""), "kafka.sasl with oauthbearer needs either token_file or token_url")
		m.unless(s.TokenURL == "" || login, needsLogin+" (the OAuth client's id and secret)")
	default:
		m.oneOf("kafka.sasl.mechanism", s.Mechanism, SASLPlain, SASLScram256, SASLScram512, SASLOAuth)
		m.unless(login, needsLogin)
	}
}

// LargestRecordSize is the highest valid kafka.max_record_size.
const LargestRecordSize Size = 90 << 20
