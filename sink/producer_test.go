package sink

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/test/rig"
)

const testTopic = "t"

type fixture struct {
	*Producer
	t       *testing.T
	cluster *kfake.Cluster
	reader  *rig.KafkaClient
	ended   chan error

	mu    sync.Mutex
	acked []uint32
}

func (f *fixture) Ack(tickets []uint32) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.acked = append(f.acked, tickets...)
}

func start(t *testing.T, partitions int32, permit func() error) *fixture {
	t.Parallel()
	cluster, err := kfake.NewCluster(kfake.NumBrokers(3), kfake.SeedTopics(partitions, testTopic))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cluster.Close)
	kafka := config.Default().Kafka
	kafka.Brokers = cluster.ListenAddrs()
	f := &fixture{t: t, cluster: cluster, reader: rig.NewKafkaClient(t, kafka.Brokers[0]), ended: make(chan error, 1)}
	f.Producer = New(Options{Kafka: kafka, MaxBytes: 20_000, Permit: permit, Log: slog.New(slog.DiscardHandler)})
	go func() { f.ended <- f.Run(t.Context()) }()
	return f
}

func (f *fixture) send(n int, key string) {
	f.Enqueue(&Record{Topic: testTopic, Partition: ByKey, Key: []byte(key), Value: []byte(strconv.Itoa(n))}, Receipt{Acker: f, Ticket: uint32(n)})
}

// sendAll sends records 0 to n-1 on seven keys, and waits for their acks.
func (f *fixture) sendAll(n int) {
	ctx, cancel := context.WithTimeout(f.t.Context(), rig.Patience)
	defer cancel()
	for i := range n {
		_ = f.Budget().Wait(ctx)
		f.send(i, strconv.Itoa(i%7))
	}
	if err := f.Budget().WaitEmpty(ctx); err != nil {
		f.t.Fatal(err, f.Problems())
	}
}

// expect fails unless records 0 to n-1 were each acknowledged once and stored in order.
func (f *fixture) expect(n int) (duplicates int) {
	f.t.Helper()
	seen, last := map[int]bool{}, map[int32]int{}
	for _, r := range f.reader.Read(f.t, testTopic) {
		i, _ := strconv.Atoi(string(r.Value))
		if seen[i] {
			duplicates++
			continue
		}
		if i < last[r.Partition] {
			f.t.Fatalf("%d comes after %d", i, last[r.Partition])
		}
		seen[i], last[r.Partition] = true, i
	}
	slices.Sort(f.acked)
	if len(seen) != n || len(f.acked) != n || len(slices.Compact(f.acked)) != n {
		f.t.Fatalf("%d stored and %d acknowledged, want %d", len(seen), len(f.acked), n)
	}
	return duplicates
}

// failProduce answers the produce requests that pick chooses with code, storing nothing.
func (f *fixture) failProduce(code *kerr.Error, pick func(nth int64, request *kmsg.ProduceRequest) bool) *atomic.Int64 {
	var seen, failed atomic.Int64
	f.cluster.ControlKey(int16(kmsg.Produce), func(r kmsg.Request) (kmsg.Response, error, bool) {
		f.cluster.KeepControl()
		request := r.(*kmsg.ProduceRequest)
		if !pick(seen.Add(1), request) {
			return nil, nil, false
		}
		failed.Add(1)
		if code == nil {
			return nil, errors.New("hang up"), true
		}
		response := request.ResponseKind().(*kmsg.ProduceResponse)
		for _, topic := range request.Topics {
			answer := kmsg.ProduceResponseTopic{Topic: topic.Topic}
			for _, part := range topic.Partitions {
				answer.Partitions = append(answer.Partitions, kmsg.ProduceResponseTopicPartition{Partition: part.Partition, ErrorCode: code.Code})
			}
			response.Topics = append(response.Topics, answer)
		}
		return response, nil, true
	})
	return &failed
}

func TestNoBrokerErrorLosesReordersOrRepeatsARecord(t *testing.T) {
	for _, code := range []*kerr.Error{
		nil, kerr.NotLeaderForPartition, kerr.NotEnoughReplicas, kerr.NetworkException, kerr.UnknownServerError, kerr.KafkaStorageError,
		kerr.TopicAuthorizationFailed, kerr.OutOfOrderSequenceNumber, kerr.UnknownProducerID, kerr.InvalidProducerEpoch, kerr.InvalidTimestamp,
	} {
		t.Run(fmt.Sprintf("%.30v", code), func(t *testing.T) {
			f := start(t, 4, nil)
			failed := f.failProduce(code, func(nth int64, _ *kmsg.ProduceRequest) bool { return nth%4 == 1 })
			f.sendAll(1500)
			if duplicates := f.expect(1500); duplicates > 0 || failed.Load() < 3 {
				t.Fatalf("%d duplicates after %d faults", duplicates, failed.Load())
			}
		})
	}
}

func TestTopicWithASmallLimitGetsSmallerBatches(t *testing.T) {
	f := start(t, 1, nil)
	failed := f.failProduce(kerr.MessageTooLarge, func(_ int64, request *kmsg.ProduceRequest) bool {
		return len(request.Topics[0].Partitions[0].Records) > 300
	})
	f.sendAll(1000)
	if duplicates := f.expect(1000); duplicates > 0 || failed.Load() == 0 {
		t.Fatalf("%d duplicates after %d refusals", duplicates, failed.Load())
	}
}

func TestRefusedRecordBlocksItsPartitionUntilWithdrawnWithItsKey(t *testing.T) {
	f := start(t, 1, nil)
	f.send(0, "a")
	f.Enqueue(&Record{Topic: testTopic, Partition: ByKey, Key: []byte("a"), Value: make([]byte, 2<<20)}, Receipt{Acker: f, Ticket: 100, Memo: []byte("memo")})
	f.send(1, "b")
	f.send(101, "a")
	f.send(2, "b")
	<-f.Refusals()
	f.expect(1)

	var taken []Withdrawn
	rig.Eventually(t, "the refusal", func() bool {
		taken = f.WithdrawRefused(func(w Withdrawn) bool { return w.Cause == TooLarge })
		return taken != nil
	})
	if len(taken) != 2 || string(taken[0].Memo) != "memo" || taken[1].Ticket != 101 || taken[1].Reason != nil {
		t.Fatalf("withdrew %d records", len(taken))
	}
	f.Budget().Refund(2, taken[0].Cost+taken[1].Cost)
	f.sendAll(0)
	f.expect(3)
}

func TestSequenceNeverOverflows(t *testing.T) {
	f := start(t, 1, nil)
	f.sendAll(1)
	f.Producer.mu.Lock()
	part := f.topics[testTopic].partitions[0]
	first := part.identity
	part.sequence, part.batch = math.MaxInt32-maxRequestBytes, &batch{entries: make([]entry, 1)}
	f.stored(part)
	f.Producer.mu.Unlock()
	f.send(1, "0")
	f.sendAll(0)
	if f.expect(2); part.identity == first || part.sequence != 1 {
		t.Fatalf("sequence %d under %+v", part.sequence, part.identity)
	}
}

func TestNothingIsSentWithoutPermission(t *testing.T) {
	deposed := errors.New("deposed")
	f := start(t, 1, func() error { return deposed })
	f.send(0, "a")
	select {
	case err := <-f.ended:
		if !errors.Is(err, deposed) {
			t.Fatal(err)
		}
	case <-time.After(rig.Patience):
		t.Fatal("the producer goes on")
	}
	f.expect(0)
}
