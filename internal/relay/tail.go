package relay

import (
	"cmp"
	"context"
	"crypto/rand"
	"strings"
	"time"

	"github.com/walpost/walpost/checkpoint"
	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/record"
	"github.com/walpost/walpost/internal/source"
	"github.com/walpost/walpost/replication"
)

var errOutputBlocked = fault.New(fault.Setup, "nothing read the output for longer than postgres.timeout").Fix("send it to a file instead of a pager")

// Tail reads new events from a temporary slot of its own, and produces nothing.
type Tail struct {
	// Started is called once every later commit will be seen.
	Started func(*source.Survey)
	// Event gets each event, with Mapping.Build's error. Both borrow until it returns.
	Event func(env *decoder.Envelope, event *record.Event, unbuilt error) error
}

// Run reads until ctx ends or Event fails.
func (t Tail) Run(ctx context.Context, src source.Source) error {
	src.Contracts.NeverRegister()
	conn, err := src.DB.Connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	v, err := src.Survey(ctx, nil)
	if err != nil {
		return err
	}
	v.Slot = nil // the relay's slot plays no part here
	if err := cmp.Or(v.Server.CheckWALLevel(), v.Server.CheckNotSynchronous(), v.CheckTables(ctx), v.CheckPublication()); err != nil {
		return err
	}
	slot := "walpost_tail_" + strings.ToLower(rand.Text()[:10])
	if err := conn.CreateTemporarySlot(ctx, slot); err != nil {
		return err
	}
	stream, err := conn.Stream(ctx, v.StreamOptions(slot))
	if err != nil {
		return err
	}
	tasks := newTasks(ctx)
	defer tasks.close()
	context.AfterFunc(tasks.ctx, conn.Close)
	tracker := checkpoint.New(stream.Status.Wake)
	tasks.spawn(func(ctx context.Context) error {
		return stream.Status.Run(ctx, func() (delivered, confirmed replication.LSN) {
			lsn := tracker.Confirmable()
			return lsn, lsn
		})
	})
	t.Started(v)

	// A reader of our output that stops, such as a pager, must not hold the database's WAL.
	blocked := time.AfterFunc(time.Hour, func() { tasks.cancel(errOutputBlocked) })
	blocked.Stop()
	mapper, event := record.Mapper{Pick: v.Builder}, record.Event{}
	reader := reader{stream: stream, tracker: tracker, onEvent: func(env *decoder.Envelope) error {
		mapping, err := mapper.Mapping(ctx, env.Relation)
		if err != nil {
			return err
		}
		unbuilt := mapping.Build(env, &event)
		if event.Skip {
			return nil
		}
		if record.IsPostponed(unbuilt) {
			return unbuilt // to wait would hold the database's WAL
		}
		blocked.Reset(v.Config.Postgres.Timeout)
		defer blocked.Stop()
		return t.Event(env, &event, unbuilt)
	}}
	for err == nil {
		err = reader.next()
	}
	tasks.cancel(err)
	return context.Cause(tasks.ctx)
}
