package deadletter

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/replication"
)

// modelLetter is an open letter in the brute-force model of the index.
type modelLetter struct {
	order  sortKey
	topic  string
	key    []byte
	isDead bool
}

func listReleasableIDs(letters []*modelLetter, end sortKey, parkedTopics []string) (ids []int64) {
	for i, l := range letters {
		isBlocked := slices.ContainsFunc(letters[:i], func(earlier *modelLetter) bool {
			return earlier.isDead && l.key != nil && earlier.key != nil && bytes.Equal(earlier.key, l.key) &&
				(earlier.topic == "" || l.topic == "" || earlier.topic == l.topic)
		})
		if !l.isDead && !isBlocked && l.order.isBefore(&end) && !slices.Contains(parkedTopics, l.topic) {
			ids = append(ids, l.order.id)
		}
	}
	return ids
}

func TestIndexReleasesWhatNoDeadLetterPrecedesInOrder(t *testing.T) {
	topics, keys := []string{"", "a", "b"}, [][]byte{nil, {}, []byte("x"), []byte("y")}
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		x := newIndex()
		var letters []*modelLetter
		for step := range int64(200) {
			topic, key, isDead := topics[random.IntN(len(topics))], keys[random.IntN(len(keys))], random.IntN(4) == 0
			switch operation := random.IntN(5); {
			case operation < 2 || len(letters) == 0:
				l := &modelLetter{sortKey{position: decoder.Position{LSN: replication.LSN(random.IntN(100))}, id: step}, topic, key, isDead}
				position := 0
				for position < len(letters) && letters[position].order.isBefore(&l.order) {
					position++
				}
				letters = slices.Insert(letters, position, l)
				x.add(l.order, topic, key, 1, isDead)
			case operation == 2:
				i := random.IntN(len(letters))
				x.remove(letters[i].order.id)
				letters = slices.Delete(letters, i, i+1)
			case operation == 3:
				l := letters[random.IntN(len(letters))]
				l.topic, l.key, l.isDead = topic, key, isDead
				x.update(l.order.id, topic, key, isDead)
			}

			end, parkedTopics, maxCount := sortKey{position: decoder.Position{LSN: 90}}, topics[1:1+random.IntN(2)], 1+random.IntN(20)
			expectedIDs := listReleasableIDs(letters, end, parkedTopics)
			wave, isLast := x.takeWave(end, parkedTopics, maxCount)
			var ids []int64
			for _, e := range wave {
				ids = append(ids, e.id)
				x.requeue(e.id)
			}
			if !slices.Equal(ids, expectedIDs[:min(maxCount, len(expectedIDs))]) || isLast != (len(expectedIDs) <= maxCount) {
				t.Fatalf("seed %d, step %d: wave is %v (isLast %t), expected the first %d of %v", seed, step, ids, isLast, maxCount, expectedIDs)
			}
			expectedBlocked := key != nil && slices.ContainsFunc(letters, func(l *modelLetter) bool {
				return l.key != nil && bytes.Equal(l.key, key) && (l.topic == "" || l.topic == topic)
			})
			if x.blocks(topic, key) != expectedBlocked {
				t.Fatalf("seed %d, step %d: blocks(%q, %q) is not %t", seed, step, topic, key, expectedBlocked)
			}
		}
	}
}

func TestTopicWithoutAcknowledgementsHoldsBackOnlyItself(t *testing.T) {
	x := newIndex()
	for id := range int64(maxWavesInFlight + 1) {
		x.add(sortKey{id: id}, "stalled", nil, 1, false)
	}
	x.add(sortKey{id: 100}, "other", nil, 1, false)
	takeIDs := func() (ids []int64) {
		for {
			wave, _ := x.takeWave(sortKey{era: 1}, nil, 1)
			if len(wave) == 0 {
				return ids
			}
			ids = append(ids, wave[0].id)
		}
	}
	if ids := takeIDs(); !slices.Equal(ids, []int64{0, 1, 100}) {
		t.Fatalf("released %v, expected [0 1 100]", ids)
	}
	x.remove(0)
	if ids := takeIDs(); !slices.Equal(ids, []int64{2}) {
		t.Fatalf("released %v after an acknowledgement, expected [2]", ids)
	}
}
