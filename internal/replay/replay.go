// Package replay sends kept rows again. It reads the table and never the slot.
package replay

import (
	"context"
	"errors"
	"log/slog"
	"strings"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/deadletter"
	"github.com/walpost/walpost/internal/record"
	"github.com/walpost/walpost/internal/source"
	"github.com/walpost/walpost/replication"
)

// Header marks a replayed record; its value is when the replay began.
const Header = "replayed"

// Options says what to send, where and how fast.
type Options struct {
	source.Selection
	// ToTopic, if set, replaces each record's topic.
	ToTopic string
	// Rate caps events a second; 0 is no cap.
	Rate int
	Log  *slog.Logger
}

// Skipped counts rows that are not sent, and describes the first few.
type Skipped struct {
	Rows     int64
	Examples []string
}

const mostExamples = 10

func (s *Skipped) add(id []byte, reason error) {
	if s.Rows++; len(s.Examples) < mostExamples {
		example := string(id[:min(len(id), 100)])
		if reason != nil {
			example += ": " + record.InFull(reason)
		}
		s.Examples = append(s.Examples, example)
	}
}

// Plan is the selected rows as they were at one moment, and what would become of them.
type Plan struct {
	Events int64
	// Topics counts the events by destination.
	Topics map[string]int64
	// Letters are left to `walpost dead-letters`, which keeps their keys' order.
	Letters Skipped
	// Unbuilt rows make no record under today's mapping.
	Unbuilt Skipped
	// Unmatched are the ids asked for that no selected row has.
	Unmatched []string

	opts    Options
	survey  *source.Survey
	rows    *replication.Copy
	mapper  record.Mapper
	letters deadletter.Undelivered
}

// With plans a replay and hands it to use, which may Send it. It registers no schema,
// since the plan builds every record before anyone has agreed to it.
func With(ctx context.Context, v *source.Survey, opts Options, use func(context.Context, *Plan) error) error {
	v.Contracts.NeverRegister()
	sets, err := v.SelectAll(ctx, opts.Selection)
	if err != nil {
		return err
	}
	return v.DB.WithCopy(ctx, sets, func(ctx context.Context, rows *replication.Copy) error {
		p := &Plan{Topics: map[string]int64{}, opts: opts, survey: v, rows: rows, mapper: record.Mapper{Pick: v.Builder}}
		if p.letters, err = deadletter.ReadUndelivered(ctx, v.Store(), v.Access); err != nil {
			return err
		}
		if err := p.count(ctx); err != nil {
			return err
		}
		return use(ctx, p)
	})
}

var errLetter = errors.New("it is among the dead letters")

func (p *Plan) count(ctx context.Context) error {
	// In lower case, since a uuid may be asked for in either.
	unmatched := map[string]bool{}
	for _, id := range p.opts.IDs {
		unmatched[strings.ToLower(id)] = true
	}
	err := p.each(ctx, func(event *record.Event, unfit error) error {
		if len(unmatched) > 0 {
			delete(unmatched, strings.ToLower(string(event.ID)))
		}
		switch {
		case errors.Is(unfit, errLetter):
			p.Letters.add(event.ID, nil)
		case unfit != nil:
			p.Unbuilt.add(event.ID, unfit)
		default:
			p.Events++
			p.Topics[event.Topic]++
		}
		return nil
	})
	for _, id := range p.opts.IDs {
		if unmatched[strings.ToLower(id)] {
			p.Unmatched = append(p.Unmatched, id)
		}
	}
	return err
}

// each builds the selected rows in order, and says why one is not to be sent.
func (p *Plan) each(ctx context.Context, visit func(event *record.Event, unfit error) error) error {
	var event record.Event
	return p.rows.Read(ctx, func(env *decoder.Envelope) error {
		mapping, err := p.mapper.Mapping(ctx, env.Relation)
		if err != nil {
			return err
		}
		unfit := mapping.Build(env, &event)
		if record.IsPostponed(unfit) {
			return unfit
		}
		if event.Skip || !p.opts.Wants(event.Topic) {
			return nil
		}
		if p.letters.Has(event.Topic, event.ID) {
			unfit = errLetter
		}
		if p.opts.ToTopic != "" {
			event.Topic = p.opts.ToTopic
		}
		return visit(&event, unfit)
	})
}
