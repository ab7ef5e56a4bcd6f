package deadletter

import (
	"cmp"
	"container/heap"
	"slices"

	"github.com/walpost/walpost/decoder"
)

// index holds a slot's open letters without their rows. It decides which lanes are closed
// and what to release next, so the table is read only by primary key, whatever its size
// and the planner's statistics. Each operation is amortized logarithmic per letter.
type index struct {
	entries   map[int64]*entry
	lanes     map[lane]*laneState
	topics    map[string]*topicQueue
	deadCount int
	// maxRowBytes is the size of the largest row that was ever added.
	maxRowBytes int
	// discardedCount counts the entries removed by a discard, which the heaps may still hold.
	discardedCount int
}

func newIndex() *index {
	return &index{entries: map[int64]*entry{}, lanes: map[lane]*laneState{}, topics: map[string]*topicQueue{}}
}

// sortKey orders letters as letterOrder does.
type sortKey struct {
	era          int
	position     decoder.Position
	commitMicros int64
	id           int64
}

func (k *sortKey) isBefore(other *sortKey) bool {
	return cmp.Or(cmp.Compare(k.era, other.era), cmp.Compare(k.position.LSN, other.position.LSN),
		cmp.Compare(k.position.Ordinal, other.position.Ordinal), cmp.Compare(k.commitMicros, other.commitMicros), cmp.Compare(k.id, other.id)) < 0
}

// entry is an open letter. A change of its lane or of isDead replaces the entry. Heaps drop
// a removed entry when it reaches their top.
type entry struct {
	sortKey
	topic *topicQueue
	// lane is nil if the letter has no key.
	lane              *laneState
	rowBytes          int32
	isDead, isRemoved bool
	// isInFlight is set from takeWave until requeue or remove, and waveSlot is valid meanwhile.
	isInFlight bool
	waveSlot   uint8
}

func (e *entry) key() []byte {
	if e.lane == nil {
		return nil
	}
	return []byte(e.lane.key)
}

type laneState struct {
	key        string
	entryCount int
	dead       entryHeap
	// blocked holds the entries that were found to follow one of dead.
	blocked []*entry
}

// maxWavesInFlight lets Kafka store one wave of a topic while Postgres records the other.
const maxWavesInFlight = 2

type topicQueue struct {
	name       string
	entryCount int
	// candidates holds the entries that are not dead, in flight or known to be blocked.
	candidates entryHeap
	// inFlight counts the topic's entries in each wave. A new wave needs a slot with count 0.
	inFlight [maxWavesInFlight]int
}

// entryHeap is a min-heap by sortKey.
type entryHeap []*entry

func (h entryHeap) Len() int           { return len(h) }
func (h entryHeap) Less(i, j int) bool { return h[i].isBefore(&h[j].sortKey) }
func (h entryHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *entryHeap) Push(e any)        { *h = append(*h, e.(*entry)) }

func (h *entryHeap) Pop() any {
	last := len(*h) - 1
	e := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return e
}

// add inserts a letter that the index lacks. A nil key is no key.
func (x *index) add(order sortKey, topic string, key []byte, rowBytes int, isDead bool) {
	e := &entry{sortKey: order, topic: x.topics[topic], rowBytes: int32(rowBytes), isDead: isDead}
	if e.topic == nil {
		e.topic = &topicQueue{name: topic}
		x.topics[topic] = e.topic
	}
	e.topic.entryCount++
	if key != nil {
		if e.lane = x.lanes[lane{topic, string(key)}]; e.lane == nil {
			e.lane = &laneState{key: string(key)}
			x.lanes[lane{e.topic.name, e.lane.key}] = e.lane
		}
		e.lane.entryCount++
	}
	x.entries[e.id], x.maxRowBytes = e, max(x.maxRowBytes, rowBytes)
	if !isDead {
		heap.Push(&e.topic.candidates, e)
		return
	}
	if x.deadCount++; e.lane != nil {
		heap.Push(&e.lane.dead, e)
	}
}

// remove deletes a letter and returns its entry, or nil if the index lacks it.
func (x *index) remove(id int64) *entry {
	e := x.entries[id]
	if e == nil {
		return nil
	}
	delete(x.entries, id)
	e.isRemoved = true
	e.clearInFlight()
	if e.isDead {
		x.deadCount--
	}
	if e.topic.entryCount--; e.topic.entryCount == 0 {
		delete(x.topics, e.topic.name)
	}
	if e.lane == nil {
		return e
	}
	if e.lane.entryCount--; e.lane.entryCount == 0 {
		delete(x.lanes, lane{e.topic.name, e.lane.key})
	}
	if e.isDead && e.lane.dead[0] == e {
		e.lane.unblock()
	}
	return e
}

// unblock follows the removal of the lane's first dead entry.
func (l *laneState) unblock() {
	for len(l.dead) > 0 && l.dead[0].isRemoved {
		heap.Pop(&l.dead)
	}
	for _, e := range l.blocked {
		if !e.isRemoved {
			heap.Push(&e.topic.candidates, e)
		}
	}
	l.blocked = nil
}

// update replaces a letter's lane and state.
func (x *index) update(id int64, topic string, key []byte, isDead bool) {
	if e := x.remove(id); e != nil {
		x.add(e.sortKey, topic, key, int(e.rowBytes), isDead)
	}
}

// blocks reports whether an event of the topic and key must become a letter to keep its order.
func (x *index) blocks(topic string, key []byte) bool {
	return len(x.lanes) > 0 && key != nil && (x.lanes[lane{topic, string(key)}] != nil || x.lanes[lane{"", string(key)}] != nil)
}

// findBlocker returns a lane with a dead entry that precedes e, or nil. An empty topic matches every topic.
func (x *index) findBlocker(e *entry) *laneState {
	if e.lane == nil || x.deadCount == 0 {
		return nil
	}
	precedes := func(l *laneState) bool { return l != nil && len(l.dead) > 0 && l.dead[0].isBefore(&e.sortKey) }
	if precedes(e.lane) {
		return e.lane
	}
	if e.topic.name != "" {
		if l := x.lanes[lane{"", e.lane.key}]; precedes(l) {
			return l
		}
		return nil
	}
	for topic := range x.topics {
		if l := x.lanes[lane{topic, e.lane.key}]; precedes(l) {
			return l
		}
	}
	return nil
}

// peekReleasable returns the topic's first releasable entry, which is then candidates[0], or nil.
func (x *index) peekReleasable(q *topicQueue) *entry {
	for len(q.candidates) > 0 {
		if e := q.candidates[0]; !e.isRemoved && !e.isInFlight {
			blocker := x.findBlocker(e)
			if blocker == nil {
				return e
			}
			blocker.blocked = append(blocker.blocked, e)
		}
		heap.Pop(&q.candidates)
	}
	return nil
}

// isReleasing reports whether a letter of the topic is releasable or in flight.
func (x *index) isReleasing(topic string) bool {
	q := x.topics[topic]
	return q != nil && (q.inFlight != [maxWavesInFlight]int{} || x.peekReleasable(q) != nil)
}

// takeWave marks as in flight, and returns in order, the first releasable entries before
// end whose topics are not parked and have a free slot: at most maxCount, and no more once
// they reach waveBytes. isLast is false if either bound left an entry out.
func (x *index) takeWave(end sortKey, parkedTopics []string, maxCount int) (wave []*entry, isLast bool) {
	var heads entryHeap
	pushHead := func(q *topicQueue, slot uint8) {
		if e := x.peekReleasable(q); e != nil && e.isBefore(&end) {
			e.waveSlot = slot
			heap.Push(&heads, e)
		}
	}
	for name, q := range x.topics {
		if slot := slices.Index(q.inFlight[:], 0); slot >= 0 && !slices.Contains(parkedTopics, name) {
			pushHead(q, uint8(slot))
		}
	}
	for byteCount := 0; len(heads) > 0 && len(wave) < maxCount && byteCount < waveBytes; {
		e := heap.Pop(&heads).(*entry)
		e.setInFlight()
		wave, byteCount = append(wave, e), byteCount+int(e.rowBytes)
		pushHead(e.topic, e.waveSlot)
	}
	return wave, len(heads) == 0
}

// requeue makes a letter that is in flight a candidate again.
func (x *index) requeue(id int64) {
	if e := x.entries[id]; e != nil && e.isInFlight {
		e.clearInFlight()
		heap.Push(&e.topic.candidates, e)
	}
}

func (e *entry) setInFlight() {
	e.isInFlight = true
	e.topic.inFlight[e.waveSlot]++
}

func (e *entry) clearInFlight() {
	if e.isInFlight {
		e.isInFlight = false
		e.topic.inFlight[e.waveSlot]--
	}
}
