package sink

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/IBM/sarama"

	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/fault"
)

// throttleLogInterval is the minimum time between two warnings about one broker's throttling.
const throttleLogInterval = 5 * time.Minute

// throttle is the last delay that a broker imposed for a quota. The broker reads no further
// request from the connection before until.
type throttle struct {
	duration time.Duration
	until    time.Time
}

func (t throttle) isActive() bool { return t.duration > 0 && time.Now().Before(t.until) }

// startThrottle stops the sender, and the start of transactions, for a response's throttle time.
func (s *sender) startThrottle(addr string, duration time.Duration) {
	p := s.p
	until := time.Now().Add(duration)
	s.answeredAt = until
	if time.Since(s.throttleLoggedAt) > throttleLogInterval {
		s.throttleLoggedAt = time.Now()
		err := throttleFault(addr, p.opts.Kafka.ClientID, duration)
		p.opts.Log.Warn(err.Error(), "fix", fault.RemedyOf(err))
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	s.throttle = throttle{duration, until}
	if p.txn != nil {
		p.txn.throttleTime += duration
	}
	time.AfterFunc(duration, func() {
		s.wake.Ring()
		p.progressed()
	})
}

// isThrottled reports whether any broker throttles the producer. It requires Producer.mu.
func (p *Producer) isThrottled() bool {
	for _, s := range p.senders {
		if s.throttle.isActive() {
			return true
		}
	}
	return false
}

// failIfThrottledPastDeadline ends a transaction that would time out before the sender may
// send its remaining records. That takes a quota that was set or lowered after transactions
// had grown; the next producer starts with small ones. It requires Producer.mu.
func (s *sender) failIfThrottledPastDeadline() {
	p := s.p
	if p.txn != nil && p.txn.failure == nil && len(s.ready)+len(s.underway) > 0 && s.throttle.until.After(p.txn.deadline) {
		p.txn.failure = fmt.Errorf("%w: %w", ErrTransaction, throttleFault(s.addr, p.opts.Kafka.ClientID, s.throttle.duration))
		p.txn.wake.Ring()
	}
}

// produceQuota is a producer_byte_rate and the entity that it is set for.
type produceQuota struct {
	entity         string
	bytesPerSecond float64
}

// Quota returns an error if a producer_byte_rate applies to walpost. Without DescribeConfigs
// on the cluster it finds none.
func (p *Probe) Quota() error {
	response, err := p.conn.DescribeClientQuotas(&sarama.DescribeClientQuotasRequest{})
	if err != nil || !errors.Is(response.ErrorCode, sarama.ErrNoError) {
		return nil //nolint:nilerr // many hosted services do not implement the request
	}
	if quota, found := findProduceQuota(response.Entries, inferUser(p.kafka), p.kafka.ClientID); found {
		return quotaFault(quota, p.kafka.ClientID)
	}
	return nil
}

// inferUser returns the name of walpost's principal, or "" if the broker derives it from a token or a certificate.
func inferUser(kafka config.Kafka) string {
	switch {
	case strings.EqualFold(string(kafka.SASL.Mechanism), sarama.SASLTypeOAuth):
		return ""
	case kafka.SASL.Mechanism != "":
		return kafka.SASL.Username
	case kafka.TLS.CertFile != "":
		return ""
	}
	return "ANONYMOUS"
}

// findProduceQuota returns the quota that Kafka applies. The user takes precedence over the
// client id, and for each of them a name over the default, and the default over no component.
func findProduceQuota(entries []sarama.DescribeClientQuotasEntry, user, clientID string) (quota produceQuota, found bool) {
	bestRank := 0
	for _, entry := range entries {
		rate, applies := entry.Values["producer_byte_rate"]
		rank, labels := 0, []string{}
		for _, component := range entry.Entity {
			name, weight := clientID, 1
			if component.EntityType == sarama.QuotaEntityUser {
				name, weight = user, 3
			}
			if component.MatchType == sarama.QuotaMatchDefault {
				rank, labels = rank+weight, append(labels, "the default "+string(component.EntityType))
			} else {
				rank, labels = rank+2*weight, append(labels, fmt.Sprintf("%s %q", component.EntityType, component.Name))
				applies = applies && component.Name == name
			}
		}
		if applies && rank > bestRank {
			slices.Sort(labels)
			bestRank, quota = rank, produceQuota{strings.Join(labels, " and "), rate}
		}
	}
	return quota, bestRank > 0
}
