package sink

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"

	"github.com/walpost/walpost/internal/fault"
)

func TestFindProduceQuotaFollowsKafkasPrecedence(t *testing.T) {
	component := func(entityType sarama.QuotaEntityType, name string) sarama.QuotaEntityComponent {
		if name == "" {
			return sarama.QuotaEntityComponent{EntityType: entityType, MatchType: sarama.QuotaMatchDefault}
		}
		return sarama.QuotaEntityComponent{EntityType: entityType, MatchType: sarama.QuotaMatchExact, Name: name}
	}
	const user, client = sarama.QuotaEntityUser, sarama.QuotaEntityClientID
	entries := []sarama.DescribeClientQuotasEntry{
		{Entity: []sarama.QuotaEntityComponent{component(user, "other")}, Values: map[string]float64{"producer_byte_rate": 99}},
		{Entity: []sarama.QuotaEntityComponent{component(user, "relay")}, Values: map[string]float64{"consumer_byte_rate": 99}},
	}
	if quota, found := findProduceQuota(entries, "relay", "walpost"); found {
		t.Fatalf("found %+v, expected no quota", quota)
	}
	for index, entity := range [][]sarama.QuotaEntityComponent{
		{component(client, "")}, {component(client, "walpost")},
		{component(user, "")}, {component(user, ""), component(client, "")}, {component(user, ""), component(client, "walpost")},
		{component(user, "relay")}, {component(user, "relay"), component(client, "")}, {component(user, "relay"), component(client, "walpost")},
	} {
		entries = append(entries, sarama.DescribeClientQuotasEntry{Entity: entity, Values: map[string]float64{"producer_byte_rate": float64(index)}})
		if quota, found := findProduceQuota(entries, "relay", "walpost"); !found || quota.bytesPerSecond != float64(index) {
			t.Fatalf("found %+v, expected the quota of %+v", quota, entity)
		}
	}
}

func TestThrottleTimePastTheDeadlineFailsTheTransactionWithTheQuotaRemedy(t *testing.T) {
	s := backedUpSender(t)
	s.p.enableTransactions(Transactions{})
	s.p.txn.deadline = time.Now().Add(2 * time.Hour)
	s.throttle = throttle{time.Hour, time.Now().Add(time.Hour)}
	if s.due() || s.p.txn.failure != nil {
		t.Fatalf("a request is due during the throttle time, or the transaction failed: %v", s.p.txn.failure)
	}
	s.p.txn.deadline = time.Now().Add(time.Minute)
	s.due()
	if err := s.p.txn.failure; !errors.Is(err, ErrTransaction) || !strings.Contains(fault.RemedyOf(err), "producer_byte_rate") {
		t.Fatalf("the failure is %v, expected ErrTransaction with the quota's remedy", err)
	}
}

func TestTransactionsGrowUntilThrottledAndThenShrink(t *testing.T) {
	for _, recordBytes := range []int{300, 40_000, 200_000} {
		txn := &transactor{sizer: transactionSizer{limit: minTransactionBytes}}
		for order := range uint64(100_000_000 / recordBytes) {
			txn.addRecord(order+1, Mark{LSN: order + 1}, recordBytes)
		}
		var committed cut
		commit := func(count int, wasThrottled bool) (lastBytes int) {
			for range count {
				next := txn.sizer.limitCut(committed, txn.end)
				if next.order <= committed.order || next.mark.LSN != next.order {
					t.Fatalf("cut %+v follows %+v", next, committed)
				}
				txn.sizer.adjustLimit(committed, next, wasThrottled)
				lastBytes, committed = int(next.bytes-committed.bytes), next
			}
			return lastBytes
		}
		smallBytes := max(minTransactionBytes, recordBytes)
		if first, grown, shrunk := commit(1, false), commit(12, false), commit(10, true); first > smallBytes || grown < 2_000_000 || shrunk > smallBytes {
			t.Errorf("with records of %d bytes, transactions have %d, %d and %d bytes", recordBytes, first, grown, shrunk)
		}
	}
}
