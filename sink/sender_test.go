package sink

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/test/rig"
)

func (f *fixture) sendPadded(n int, partition int32, padding []byte) {
	f.Enqueue(&Record{Topic: testTopic, Partition: partition, Value: []byte(strconv.Itoa(n)), Headers: []Header{{Key: []byte("padding"), Value: padding}}},
		Receipt{Acker: f, Ticket: uint32(n)})
}

func TestReusedMemoryNeverAltersARecord(t *testing.T) {
	const count = 3000
	f := start(t, 4, nil)
	failed := f.failProduce(kerr.MessageTooLarge, func(nth int64, request *kmsg.ProduceRequest) bool {
		// Each halves a batch, which leaves a page partly stored. No record is this large by itself.
		for _, part := range request.Topics[0].Partitions {
			if len(part.Records) < 3*largestShared/2 {
				return false
			}
		}
		return nth%3 == 0
	})
	random, paddings := rand.New(rand.NewPCG(1, 2)), make([][]byte, count)
	for i := range paddings {
		size := random.IntN([]int{40, 40, 400, 5 * largestShared / 4}[i%4])
		paddings[i] = bytes.Repeat([]byte{byte(i)}, size)
		_ = f.Budget().Wait(t.Context())
		f.sendPadded(i, int32(i/20%4), paddings[i])
	}
	f.sendAll(0)
	if duplicates := f.expect(count); duplicates > 0 || failed.Load() == 0 {
		t.Fatalf("%d duplicates after %d refusals", duplicates, failed.Load())
	}
	for _, r := range f.reader.Read(t, testTopic) {
		if i, _ := strconv.Atoi(string(r.Value)); !bytes.Equal(r.Headers[0].Value, paddings[i]) {
			t.Fatalf("record %d was altered", i)
		}
	}
}

func TestRequestsOverlapOnlyForOtherPartitionsAndSurviveAHangUp(t *testing.T) {
	f := start(t, 2, nil)
	for partition := range int32(2) {
		if err := f.cluster.MoveTopicPartition(testTopic, partition, 0); err != nil {
			t.Fatal(err)
		}
	}
	arrived, hangUp := make(chan struct{}), make(chan struct{})
	release := sync.OnceFunc(func() { close(hangUp) })
	defer release()
	f.cluster.ControlKey(int16(kmsg.Produce), func(kmsg.Request) (kmsg.Response, error, bool) {
		f.cluster.DropControl()
		close(arrived)
		<-hangUp
		return nil, errors.New("hang up"), true
	})
	f.sendPadded(0, 0, nil)
	<-arrived
	f.sendPadded(1, 0, make([]byte, f.opts.MaxBytes/2))
	f.sendPadded(2, 1, nil)
	waiting := 0
	rig.Eventually(t, "a second request", func() bool {
		f.Producer.mu.Lock()
		defer f.Producer.mu.Unlock()
		parts := f.topics[testTopic].partitions
		waiting = len(parts[0].entries)
		return parts[1].batch != nil
	})
	if waiting != 1 {
		t.Fatal("a record was sent while an earlier one of its partition had no answer")
	}
	f.sendPadded(3, 1, nil)
	release()
	f.sendAll(0)
	if duplicates := f.expect(4); duplicates > 0 {
		t.Fatalf("%d duplicates", duplicates)
	}
}

func TestWithdrawnRecordsDoNotStayInMemory(t *testing.T) {
	const count, size = 40, 2 << 20
	f := start(t, 1, nil)
	f.sendAll(1)
	f.sendPadded(1, 0, make([]byte, size))
	for i := 2; i < count; i++ {
		// The partition is never empty, and never stores a batch.
		f.sendPadded(i, 0, make([]byte, size))
		for taken := 0; taken == 0; {
			<-f.Refusals()
			taken = len(f.WithdrawRefused(func(w Withdrawn) bool { return w.Ticket < uint32(i) }))
		}
	}
	f.Producer.mu.Lock()
	defer f.Producer.mu.Unlock()
	if used := f.topics[testTopic].partitions[0].pages.used; used >= 2*size {
		t.Fatalf("one waiting record holds %d bytes", used)
	}
}

func TestPartOfAQueueIsNotKeptAsASpare(t *testing.T) {
	p := New(Options{Kafka: config.Default().Kafka})
	part := &partition{topic: newTopic(testTopic), entries: make([]entry, 1000)}
	for _, part.limit = range []int{1, 0} {
		part.freeze(everything, maxRequestBytes)
		if p.stored(part); p.spares.queueRoom > 0 {
			t.Fatalf("room for %d entries keeps an array of 1000", p.spares.queueRoom)
		}
	}
}

// backedUpSender has a full budget, a ready partition and one request that began long ago.
func backedUpSender(t *testing.T) *sender {
	p := New(Options{Kafka: config.Default().Kafka, MaxBytes: 1000})
	p.identity.valid = true
	p.Enqueue(&Record{Topic: testTopic, Value: make([]byte, 1000)}, Receipt{})
	const addr = "broker:9092"
	s := &sender{p: p, addr: addr, conn: &conn{Broker: sarama.NewBroker(addr)}, ready: []*partition{{}}}
	s.underway = []request{{began: time.Now().Add(-2 * slowRequest), flights: []flight{{batch: &batch{}}}}}
	p.senders[0] = s
	if !s.due() {
		t.Fatal("a second request is not due")
	}
	return s
}

func TestRequestsDoNotOverlapUnderAQuota(t *testing.T) {
	s := backedUpSender(t)
	if s.throttled = true; s.due() {
		t.Fatal("a request would wait out the quota against its own deadline")
	}
}

func TestABrokerThatWorksOffItsRequestsIsNotCalledSilent(t *testing.T) {
	s := backedUpSender(t)
	silent := func() bool {
		s.due()
		return slices.ContainsFunc(s.p.Problems(), func(err error) bool { return strings.Contains(err.Error(), "does not answer") })
	}
	if !silent() {
		t.Fatal("a broker that never answered is not named")
	}
	if s.answeredAt = time.Now(); silent() {
		t.Fatal("a broker that has just answered is named")
	}
}
