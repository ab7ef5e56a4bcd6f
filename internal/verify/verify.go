// Package verify compares the rows that the outbox keeps with what the topics hold.
//
// It reads, in this order, the table, what the slot has yet to confirm, the dead letters
// and the topics. An event only moves that way, so one that is on its way is always
// found somewhere. All of it goes to disk as digests and is matched a bucket at a time.
package verify

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/deadletter"
	"github.com/walpost/walpost/internal/record"
	"github.com/walpost/walpost/internal/source"
	"github.com/walpost/walpost/internal/store"
	"github.com/walpost/walpost/sink"
)

// Options says what to compare.
type Options struct {
	source.Selection
	// Examples is how many events each finding names.
	Examples int
	// Sent, if set, tells the rows in flight instead of the slot.
	Sent source.Sent
	// Record adds the matched rows to the delivery log.
	Record bool
}

const noTime = math.MinInt64

// unknownTime is given to builders as each row's commit time, to see where it shows.
var unknownTime = time.Unix(1, 1).UTC()

type audit struct {
	*source.Survey
	opts   Options
	kafka  *sink.Reader
	mapper record.Mapper
	event  record.Event
	report Report
	// recorder is nil without Options.Record.
	recorder *recorder

	// origin is the transaction from which entries count theirs.
	origin uint32
	// Rows from transaction unsureFrom on may be in flight although no entry says so.
	unsureFrom int32
	letters    deadletter.Undelivered
	topics     []*topic
	topicIndex map[string]uint32
	// events is split by event. lanes, split by key, has the rows not found and what may explain them.
	events, lanes spill
}

type topic struct {
	TopicReport
	sink.TopicInfo
	partitions []partition
}

type partition struct {
	sink.Trim
	// firstXID is the earliest transaction that still has an event here.
	firstXID int32
}

// Run compares the selected rows. It changes nothing, unless opts.Record is set.
func Run(ctx context.Context, v *source.Survey, opts Options) (*Report, error) {
	v.Contracts.NeverRegister()
	a := &audit{Survey: v, opts: opts, kafka: sink.NewReader(v.Config.Kafka), mapper: record.Mapper{Pick: v.Builder},
		unsureFrom: math.MaxInt32, topicIndex: map[string]uint32{}, report: Report{Topics: []TopicReport{}}}
	defer a.kafka.Close()
	if opts.Record {
		var err error
		if a.recorder, err = newRecorder(v); err != nil {
			return nil, err
		}
	}
	defer a.events.close()
	defer a.lanes.close()
	for _, step := range []func(context.Context) error{a.readRows, a.readBacklog, a.readLetters, a.readTopics, a.match, a.explain, a.noteGaps} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	for _, t := range a.topics {
		if t.Name != "" {
			a.report.Topics = append(a.report.Topics, t.TopicReport)
		}
	}
	slices.SortFunc(a.report.Topics, func(a, b TopicReport) int { return strings.Compare(a.Name, b.Name) })
	return &a.report, nil
}

func (a *audit) readRows(ctx context.Context) error {
	sets, err := a.SelectAll(ctx, a.opts.Selection)
	if err != nil {
		return err
	}
	// Before the table is opened, so that no snapshot waits for a Kafka that is down.
	if err := a.kafka.Ping(ctx); err != nil {
		return err
	}
	now, err := a.DB.Horizon(ctx)
	if err != nil {
		return err
	}
	a.origin = uint32(now.XID)
	unknown := unknownTime.Format(time.RFC3339Nano)
	for i, rows := range sets {
		hints := a.Hints(a.Outboxes[i])
		rows.OrderBy = ""
		err := a.DB.Scan(ctx, rows, a.due(a.Outboxes[i]), func(env *decoder.Envelope, xmin uint32, sent bool) error {
			env.CommitTime = unknownTime
			mapping, err := a.mapper.Mapping(ctx, env.Relation)
			if err != nil {
				return err
			}
			unbuilt := mapping.Build(env, &a.event)
			if record.IsPostponed(unbuilt) {
				return unbuilt
			}
			if a.event.Skip || !a.opts.Wants(a.event.Topic) {
				return nil
			}
			e := entry{kind: row, xid: int32(xmin - a.origin), at: noTime, id: a.event.ID, tombstone: a.event.Value == nil}
			if at, ok := hints.TimeOf(env); ok {
				e.at = at.UnixMicro()
			}
			if a.recorder != nil {
				env.XID = xmin
				e.logged = a.recorder.encodeRow(env, a.event.ID)
			}
			var identified bool
			if e.fingerprint, identified = fingerprintOf(&a.event.Record, unknown); unbuilt != nil || !identified {
				e.kind, e.event[0] = unbuiltRow, uint64(a.report.Rows)
			} else if !sent {
				e.kind = unsentRow
			}
			return a.addRow(ctx, &e)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// due is the SQL condition that a row waits neither for a poller nor for a backfill.
func (a *audit) due(o source.Outbox) string {
	if a.opts.Sent != nil {
		return a.opts.Sent(o)
	}
	if a.Row != nil && a.Row.Sources.Stage == store.Backfilling && a.Row.Sources.Backfill != nil {
		if where, picked := o.PickedBy(a.Row.Sources.Backfill); picked {
			// The line break ends a trailing comment in the condition.
			return "(" + cmp.Or(where, "true") + "\n) IS NOT TRUE"
		}
	}
	return "true"
}

// addRow places the row just built in its topic, which is nameless if it could not be built.
func (a *audit) addRow(ctx context.Context, e *entry) (err error) {
	name := a.event.Topic
	index, known := a.topicIndex[name]
	if !known {
		t := &topic{Name: name}
		if name != "" {
			if t.TopicInfo, err = a.kafka.Describe(ctx, name); err != nil {
				return err
			}
		}
		t.Exists = t.Partitions > 0
		index = uint32(len(a.topics))
		a.topics, a.topicIndex[name] = append(a.topics, t), index
	}
	t := a.topics[index]
	e.topic, e.partition = index, t.PartitionOf(&a.event.Record)
	t.Rows++
	a.report.Rows++
	return a.events.add(e.event[0], e)
}

func (a *audit) readLetters(ctx context.Context) (err error) {
	a.letters, err = deadletter.ReadUndelivered(ctx, a.Store(), a.Access)
	return err
}

func (a *audit) readTopics(ctx context.Context) (err error) {
	for index, t := range a.topics {
		if t.Name == "" {
			continue
		}
		// Again, since the relay may have created it for the very rows just read.
		if t.TopicInfo, err = a.kafka.Describe(ctx, t.Name); err != nil {
			return err
		}
		t.Exists = t.Partitions > 0
		for p := range t.Partitions {
			trim, err := a.kafka.Read(ctx, t.Name, p, func(r *sink.Record) error {
				t.Records++
				e := entry{kind: stored, topic: uint32(index), partition: p, at: latest(r.Timestamp)}
				var identified bool
				if e.fingerprint, identified = fingerprintOf(r, ""); !identified {
					return a.addSuccessor(&e, nil)
				}
				return a.events.add(e.event[0], &e)
			})
			if err != nil {
				return err
			}
			t.partitions = append(t.partitions, partition{Trim: trim, firstXID: math.MaxInt32})
		}
		a.report.Records += t.Records
	}
	return nil
}

// noteGaps names what walpost already knows that could account for missing events.
func (a *audit) noteGaps(context.Context) error {
	if gap := a.Gap(""); gap != nil {
		a.note("%s", gap.Fault())
	}
	if a.Row != nil && a.Row.RowCounts != nil && a.Row.RowCounts.Skipped > 0 && a.report.Missing.Count > 0 {
		a.note("slot %q started, or went on after a gap, without sending every row; --since leaves the older ones out", a.Config.Postgres.Slot)
	}
	return nil
}

func (a *audit) note(format string, args ...any) {
	a.report.Notes = append(a.report.Notes, fmt.Sprintf(format, args...))
}
