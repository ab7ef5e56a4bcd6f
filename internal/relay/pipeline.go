package relay

import (
	"context"
	"fmt"
	"time"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/deadletter"
	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/health"
	"github.com/walpost/walpost/internal/record"
	"github.com/walpost/walpost/internal/retry"
	"github.com/walpost/walpost/internal/source"
	"github.com/walpost/walpost/replication"
	"github.com/walpost/walpost/sink"
)

// reportEvery is how soon a problem of the sink or the desk reaches the board.
const reportEvery = 500 * time.Millisecond

// kafka is a running producer whose problems show on the board.
type kafka struct {
	*sink.Producer
	// Closing the tasks drops whatever is unacknowledged.
	*tasks
}

// startKafka fills in the options that every origin shares.
func (r *Relay) startKafka(ctx context.Context, opts sink.Options) *kafka {
	conf := r.source.Config
	opts.Kafka, opts.MaxBytes, opts.Published, opts.Log = conf.Kafka, int(conf.Buffer), r.Metrics.Published, r.log
	// A second's worth, or a buffer filled during an outage would break the cap.
	opts.MaxEvents = conf.MaxRate
	opts.CanPark = true
	k := &kafka{tasks: newTasks(ctx), Producer: sink.New(opts)}
	k.spawn(k.Run)
	k.every(reportEvery, func(context.Context) error {
		// A new producer that has heard nothing yet has not disproved the last one's problem.
		if problems := k.Problems(); len(problems) > 0 || k.Reached() {
			r.Board.Set(health.Kafka, problems...)
		}
		return nil
	})
	return k
}

func (k *kafka) awaitReached() error {
	for pause := retry.Backoff(reportEvery); !k.Reached(); {
		if err := retry.Sleep(k.ctx, pause.NextBackOff()/4); err != nil {
			return err
		}
	}
	return nil
}

// pipeline takes envelopes of any origin to Kafka or the dead-letter table.
type pipeline struct {
	*kafka
	r          *Relay
	desk       *deadletter.Desk
	deliveries *deliveryWriter
	mapper     record.Mapper
	event      record.Event
	broker     brokerMonitor
	// patience ends the waits that only an operator can end. It derives from ctx.
	patience context.Context
}

// origin is where envelopes come from: it hands out a ticket for each event, and
// gets it back once the event is safe.
type origin interface {
	sink.Acker
	Add(committed time.Time) uint32
}

// newPipeline joins a desk to k. from is the earliest position that will be fed. A
// passive desk releases no letters.
func (r *Relay) newPipeline(k *kafka, v *source.Survey, era int, from replication.LSN, passive bool) (*pipeline, error) {
	return r.openPipeline(k, v, newDeliveryWriter(v, false), deadletter.Options{Era: era, From: from, Passive: passive})
}

// openPipeline fills in the desk's options that every origin shares. The caller writes deliveries.
func (r *Relay) openPipeline(k *kafka, v *source.Survey, deliveries *deliveryWriter, opts deadletter.Options) (*pipeline, error) {
	ctx, cancel := context.WithTimeout(k.ctx, time.Minute)
	defer cancel()
	opts.Config, opts.Store, opts.Access, opts.Log = v.Config.DeadLetters, v.Store(), v.Access, r.log
	opts.Producer, opts.Mapper, opts.Limiter = k.Producer, &record.Mapper{Pick: v.Builder}, r.limiter
	opts.Deliveries, opts.Identify = deliveries.rows, v.NewRowIdentifiers().Identify
	desk, err := deadletter.Open(ctx, opts)
	if err != nil {
		return nil, err
	}
	p := &pipeline{kafka: k, r: r, desk: desk, deliveries: deliveries, patience: k.ctx, mapper: record.Mapper{Pick: v.Builder, Bound: r.logMapping}}
	// The tables as they are now come first, so that the mapping shows before any event.
	for _, table := range v.Tables() {
		if _, err := p.mapper.Mapping(ctx, &table.Relation); err != nil {
			return nil, err
		}
	}
	r.deliveries.Store(deliveries)
	k.spawn(desk.Run)
	p.watchBroker(v)
	k.every(reportEvery, p.reportDesk)
	return p, nil
}

// announce makes the relay ready once Kafka has answered.
func (p *pipeline) announce() {
	p.spawn(func(context.Context) error {
		if p.awaitReached() == nil {
			p.r.Board.SetRole(health.Leader)
		}
		return nil
	})
}

// logMapping logs a table's mapping when it is new or has changed.
func (r *Relay) logMapping(rel *decoder.Relation, mapping record.Mapping) {
	if description := mapping.Describe(); r.mappings[rel.String()] != description {
		r.mappings[rel.String()] = description
		r.log.Info("column mapping", "table", rel.String(), "mapping", description)
	}
}

func (p *pipeline) reportDesk(context.Context) error {
	summary, problems := p.desk.Status()
	p.r.Board.Set(health.DeadLetters, problems...)
	p.r.Metrics.DeadLetters.Set(float64(summary.Dead))
	p.r.Metrics.Parked.Set(float64(summary.Parked))
	note := ""
	if summary.Open() > 0 || len(summary.ParkedTopics) > 0 {
		note = fmt.Sprintf("%d dead letters, %d parked events, parked topics %q; see `walpost dead-letters list`",
			summary.Dead, summary.Parked, summary.ParkedTopics)
	}
	p.r.Board.SetNote(health.DeadLetters, note)
	return nil
}

// close also takes the desk's figures off the board: the next holder reports them.
func (p *pipeline) close() {
	p.kafka.close()
	p.r.Metrics.Watch(nil)
	p.r.Board.Forget(health.DeadLetters)
	p.r.Board.Forget(health.Mapping)
	p.r.Board.SetNote(health.DeadLetters, "")
	p.r.Metrics.DeadLetters.Set(0)
	p.r.Metrics.Parked.Set(0)
}

// feed passes one envelope on, and reports whether it was an event. It blocks while
// the buffer is full, which is what pauses reading from Postgres.
func (p *pipeline) feed(env *decoder.Envelope, from origin) (bool, error) {
	mapping, err := p.mapper.Mapping(p.ctx, env.Relation)
	if err != nil {
		return false, p.haltAtLayout(env, from, err)
	}
	unbuilt := mapping.Build(env, &p.event)
	if p.event.Skip {
		return false, nil
	}
	ticket := from.Add(env.CommitTime)
	if unbuilt != nil {
		if unbuilt, err = p.awaitBuild(mapping, env, unbuilt); err != nil {
			return true, err
		}
	}
	if p.r.limiter != nil {
		if err := p.r.limiter.Wait(p.ctx); err != nil {
			return true, context.Cause(p.ctx)
		}
	}
	if err := p.Budget().Wait(p.ctx); err != nil {
		return true, err
	}
	if err := p.deliveries.awaitRoom(p.ctx); err != nil {
		return true, err
	}
	if env.IsLarge() {
		return true, p.admitLargeRow(env, unbuilt, from, ticket)
	}
	return true, p.desk.Admit(p.patience, env, &p.event, unbuilt, from, ticket)
}

// awaitBuild builds the event again for as long as that is postponed.
func (p *pipeline) awaitBuild(mapping record.Mapping, env *decoder.Envelope, first error) (unbuilt, err error) {
	unbuilt = first
	for pause := retry.Backoff(longestBackoff); record.IsPostponed(unbuilt); {
		p.r.Board.Set(health.Mapping, unbuilt)
		if err := retry.Sleep(p.patience, pause.NextBackOff()); err != nil {
			return nil, err
		}
		unbuilt = mapping.Build(env, &p.event)
	}
	p.r.Board.Set(health.Mapping)
	return unbuilt, nil
}

// haltAtLayout stops at a layout that fits no row. The WAL keeps that layout
// whatever happens to the table, so only another config gets past it.
func (p *pipeline) haltAtLayout(env *decoder.Envelope, from origin, err error) error {
	if fault.KindOf(err) != fault.Usage {
		return err
	}
	from.Add(env.CommitTime) // never acknowledged, so it counts as lag
	p.r.Board.Set(health.Mapping, fault.New(fault.Usage, "halted: %w", err).
		Fix("restart with a mapping that fits; a list of columns can cover the names before and after a change. %s", fault.RemedyOf(err)))
	<-p.patience.Done()
	return context.Cause(p.patience)
}

// drain waits until everything fed so far is in Kafka or the dead-letter table.
func (p *pipeline) drain(ctx context.Context) error {
	p.desk.Close()
	if err := p.Budget().WaitEmpty(ctx); err != nil {
		return err
	}
	return p.saveBrokerPositions(ctx)
}
