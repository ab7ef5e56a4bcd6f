package deadletter

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"golang.org/x/time/rate"

	"github.com/walpost/walpost/checkpoint"
	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/bell"
	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/record"
	"github.com/walpost/walpost/internal/store"
	"github.com/walpost/walpost/replication"
	"github.com/walpost/walpost/sink"
)

// Options configures a Desk.
type Options struct {
	Config   config.DeadLetters
	Store    store.Store
	Access   store.Access
	Era      int
	Producer *sink.Producer
	// Mapper rebuilds letters; the desk has it to itself.
	Mapper *record.Mapper
	// Limiter, if set, paces released letters too.
	Limiter *rate.Limiter
	// From is the earliest position that Admit will see, or 0 for rows read from the table.
	From replication.LSN
	// Passive desks store letters, and leave releasing and discarding to another.
	Passive bool
	// Resending is set for a backfill and a recovery, which read rows that may have been
	// read before in another layout. Their letters are recognized by event id.
	Resending bool
	// Deliveries is nil unless the delivery log is written. The desk has Identify to itself.
	Deliveries *checkpoint.Deliveries
	Identify   func(env *decoder.Envelope, eventID []byte) (checkpoint.Row, bool)
	Log        *slog.Logger
}

// Desk is the one gate into the producer. An event passes unless it cannot be built
// or an earlier event of its lane is a letter; then it becomes a letter too, and
// its ticket is acknowledged once that is durable.
//
// mu is held from the look at the lanes until the record is queued, and from
// withdrawing a refused record until its lane is closed. No event can slip between.
type Desk struct {
	opts  Options
	store *Store
	work  bell.Bell
	// undelivered is empty unless Resending is set.
	undelivered Undelivered

	mu    sync.Mutex
	memos memos
	// known holds the letters that the origin may bring again, all before knownEnd.
	known    map[identity]struct{}
	knownEnd decoder.Position
	// admitted is the position after the last event admitted. Letters from there on
	// are not released: after a restart, undelivered events may still precede them.
	admitted decoder.Position
	// index holds the open letters in the table. Only Run's goroutine changes it, and needs
	// mu only to add or remove a letter.
	index *index
	// waiting holds the lanes of unstored.
	waiting  lanes
	unstored []*unstored
	// diverted topics go to the table whole: true while parked, false while they drain.
	diverted     map[string]bool
	parkedTopics []string
	closing      bool
	// isReleasing is set while released letters are in the sink.
	isReleasing bool
	// holding makes events of closed lanes wait while the last letters are released.
	// Parked at once, they would keep a busy lane in the table for ever.
	holding bool
	// flushes are closed once the letters that were unstored at the call are stored.
	flushes []chan struct{}
	// halt is why Admit waits; changed wakes it. failure is why Run cannot write.
	halt, failure error
	changed       bell.Bell

	releases releases
}

// unstored is a letter on its way to the table, still charged to the budget.
type unstored struct {
	Letter
	acker  sink.Acker
	ticket uint32
	cost   int
}

// Open reads which lanes are closed. Call Run beside Admit.
func Open(ctx context.Context, opts Options) (*Desk, error) {
	d := &Desk{
		opts: opts, store: NewStore(opts.Store), work: bell.New(), changed: bell.New(),
		memos: memos{indexes: map[*decoder.Relation]uint32{}},
		index: newIndex(), waiting: lanes{}, diverted: map[string]bool{}, known: map[identity]struct{}{},
	}
	d.admitted.LSN = opts.From
	d.releases = releases{wake: d.work, sending: map[uint32]*Letter{}}
	if opts.Access < store.Readable {
		return d, nil
	}
	if err := d.load(ctx); err != nil {
		return nil, fmt.Errorf("read walpost.dead_letters: %w", err)
	}
	return d, nil
}

func (d *Desk) load(ctx context.Context) error {
	// The WAL repeats a delivered event only by accident. A row is read again on purpose.
	known, err := d.store.known(ctx, d.opts.From, d.opts.From != 0)
	if err != nil {
		return err
	}
	if d.opts.Resending {
		if d.undelivered, err = ReadUndelivered(ctx, d.opts.Store, d.opts.Access); err != nil {
			return err
		}
	}
	for _, id := range known {
		if d.opts.From == 0 {
			id.position = decoder.Position{} // a row is the same event however it was first read
		}
		d.addKnown(id)
	}
	if d.index, err = d.store.readIndex(ctx); err != nil {
		return err
	}
	for topic := range d.index.topics {
		if topic != "" && d.index.isReleasing(topic) {
			d.diverted[topic] = false
		}
	}
	if d.parkedTopics, _, err = d.store.readRequestState(ctx); err != nil {
		return err
	}
	for _, topic := range d.parkedTopics {
		d.diverted[topic] = true
	}
	return nil
}

// isPolled reports whether the origin is a poller, which reads a row whenever its mark is unset.
func (d *Desk) isPolled() bool { return d.opts.From == 0 && !d.opts.Resending }

func (d *Desk) addKnown(id identity) {
	d.known[id] = struct{}{}
	if !id.position.Before(d.knownEnd) {
		d.knownEnd = id.position.Next()
	}
}

// Admit takes the origin's next event; unbuilt is Mapping.Build's error. It blocks
// for a moment while its lane reopens, and until ctx ends if the event needs a letter
// and may not have one. One goroutine calls it. The letter of a large row references the
// bytes of env.Values, so the caller must call Flush before it reuses them.
func (d *Desk) Admit(ctx context.Context, env *decoder.Envelope, event *record.Event, unbuilt error, acker sink.Acker, ticket uint32) error {
	for !d.tryAdmit(env, event, unbuilt, acker, ticket) {
		select {
		case <-d.changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

func (d *Desk) tryAdmit(env *decoder.Envelope, event *record.Event, unbuilt error, acker sink.Acker, ticket uint32) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.halt = nil
	switch {
	case d.isKnown(env) || d.undelivered.Has(event.Topic, event.ID):
		acker.Ack([]uint32{ticket})
	case d.isReleasing && d.isAtLimit() && !d.isRedelivered(env.Position):
		// Refused records pass the limit during a release. Admitting no event bounds them by the buffer.
		return false
	case unbuilt == nil && !d.closed(event.Topic, event.Key):
		mark := sink.Mark{LSN: uint64(env.Position.LSN), Ordinal: env.Position.Ordinal, RowCount: env.RowCount, Micros: env.CommitTime.UnixMicro()}
		d.opts.Producer.Enqueue(&event.Record, d.track(env, event, sink.Receipt{Acker: acker, Ticket: ticket, Memo: d.memos.pack(env, event), Mark: mark}))
	case unbuilt == nil && d.holding:
		return false
	case !d.tryStore(env, event, unbuilt, acker, ticket):
		return false
	}
	d.admitted = env.Position.Next()
	return true
}

func (d *Desk) isKnown(env *decoder.Envelope) bool {
	if !env.Position.Before(d.knownEnd) {
		return false
	}
	_, known := d.known[identify(env)]
	return known
}

// isRedelivered reports whether a streamed event precedes a stored letter. Halting
// at it would keep that letter from ever being released.
func (d *Desk) isRedelivered(position decoder.Position) bool {
	return position.LSN != 0 && position.Before(d.knownEnd)
}

func (d *Desk) tryStore(env *decoder.Envelope, event *record.Event, unbuilt error, acker sink.Acker, ticket uint32) bool {
	size := rowBytes(env)
	no := d.mayStore(unbuilt != nil, size)
	if no == nil && !d.isRedelivered(env.Position) {
		no = d.overLimit()
	}
	if no != nil {
		if unbuilt == nil {
			unbuilt = errors.New("it must wait behind dead letters")
		}
		d.halt = fault.New(fault.Setup, "halted at event %.100q of %s: %w; %w", event.ID, env.Relation, unbuilt, no).Fix("%s", no.Remedy)
		return false
	}
	const overhead = 512
	l := &unstored{acker: acker, ticket: ticket, cost: size + overhead}
	l.Letter = Letter{EventID: bytes.Clone(event.ID), Topic: event.Topic, Key: bytes.Clone(event.Key), Envelope: *env}
	l.Envelope.Values = append([][]byte{}, env.Values...)
	if !env.IsLarge() {
		for i, value := range env.Values {
			l.Envelope.Values[i] = bytes.Clone(value)
		}
	}
	d.classify(&l.Letter, unbuilt)
	d.opts.Producer.Budget().Charge(l.cost)
	d.unstored = append(d.unstored, l)
	d.waiting.add(&l.Letter)
	d.work.Ring()
	return true
}

func (d *Desk) closed(topic string, key []byte) bool {
	_, diverted := d.diverted[topic]
	return diverted || d.index.blocks(topic, key) || d.waiting.blocks(topic, key)
}

// classify makes l dead for cause, or parked if there is none.
func (d *Desk) classify(l *Letter, cause error) {
	_, diverted := d.diverted[l.Topic]
	switch {
	case cause != nil:
		l.State, l.Reason, l.loggable = Dead, reasonOf(record.InFull(cause)), reasonOf(cause.Error())
	case diverted:
		l.State, l.Reason = Parked, "its topic was parked"
	default:
		l.State, l.Reason = Parked, "an earlier event of its key is a dead letter"
	}
}

// largestRow leaves room below Postgres's 1 GB limit on a value.
const largestRow = 1023 << 20

// mayStore returns why such a letter cannot be stored, or nil.
func (d *Desk) mayStore(dead bool, size int) *fault.Error {
	switch {
	case d.opts.Access != store.Writable:
		return fault.New(fault.Setup, "this role cannot write dead letters").
			Fix("run the SQL from `walpost init --print`, or make the database writable")
	case dead && d.opts.Config.Mode == config.DeadLettersHalt:
		return fault.New(fault.Setup, "dead_letters.mode is halt").
			Fix("correct the mapping, or set dead_letters.mode: store, and restart")
	case size > largestRow:
		return fault.New(fault.Setup, "its %d bytes exceed the limit of %d for a dead letter", size, largestRow).Fix(replication.OversizedRowRemedy)
	}
	return nil
}

func (d *Desk) countLetters() int { return len(d.index.entries) + len(d.unstored) }

func (d *Desk) isAtLimit() bool { return d.countLetters() >= d.opts.Config.Limit }

func (d *Desk) overLimit() *fault.Error {
	if !d.isAtLimit() {
		return nil
	}
	return fault.New(fault.Setup, "dead letters have reached dead_letters.limit (%d)", d.opts.Config.Limit).
		Fix("see `walpost dead-letters list`, then retry or discard them, or raise the limit")
}

// Pass tells the desk of an event that is known to be delivered, and so is not admitted.
func (d *Desk) Pass(position decoder.Position) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.admitted = position.Next()
}

// Flush returns once every letter made so far is durable.
func (d *Desk) Flush(ctx context.Context) error {
	stored := make(chan struct{})
	d.mu.Lock()
	if len(d.unstored) == 0 {
		close(stored)
	} else {
		d.flushes = append(d.flushes, stored)
	}
	d.mu.Unlock()
	select {
	case <-stored:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Close starts no further release, so that the budget can run empty.
func (d *Desk) Close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closing = true
}

// Status returns the latest count of letters, and what keeps events from flowing.
func (d *Desk) Status() (Summary, []error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	var problems []error
	if full := d.overLimit(); d.halt != nil {
		problems = append(problems, d.halt)
	} else if full != nil {
		problems = append(problems, full)
	}
	if d.failure != nil {
		problems = append(problems, d.failure)
	}
	return Summary{Dead: d.index.deadCount, Parked: len(d.index.entries) - d.index.deadCount, ParkedTopics: d.parkedTopics}, problems
}
