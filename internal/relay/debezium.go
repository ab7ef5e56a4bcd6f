package relay

import (
	"context"
	"log/slog"
	"time"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/sink"
)

// complainEvery spaces the log lines about something that may happen for every row.
const complainEvery = time.Minute

// startHeartbeats does what Debezium does every heartbeat.interval.ms, for those who
// watch the topic or rely on the query. The slot needs neither, so heartbeats have a
// producer of their own, and their failure never holds an event back.
func (s *session) startHeartbeats() {
	d := s.opened.Debezium
	if d == nil || d.Capture.HeartbeatInterval == 0 {
		return
	}
	conf := s.opened.Config
	producer := sink.New(sink.Options{Kafka: conf.Kafka, MaxBytes: int(conf.Buffer), Permit: s.permit, Log: s.r.log})
	s.spawn(producer.Run)
	var complainedAt time.Time
	s.every(d.Capture.HeartbeatInterval, func(ctx context.Context) error {
		problems := producer.Problems()
		if producer.Budget().Used() == 0 {
			record, _ := d.Builder.Heartbeat(time.Now()) // tried once at the start
			producer.Enqueue(&record, sink.Receipt{Acker: unwatched{}})
		}
		if query := d.Capture.HeartbeatQuery; query != "" {
			ctx, cancel := context.WithTimeout(ctx, conf.Postgres.Timeout)
			defer cancel()
			if _, err := s.opened.DB.Exec(ctx, query); err != nil {
				problems = append(problems, fault.New(fault.Setup, "heartbeat.action.query: %w", err).Fix("correct it, or remove it: walpost does not need it"))
			}
		}
		if len(problems) > 0 && ctx.Err() == nil && time.Since(complainedAt) > complainEvery {
			complainedAt = time.Now()
			s.r.log.Warn("heartbeat failed", "error", problems[0].Error(), "fix", fault.RemedyOf(problems[0]))
		}
		return nil
	})
}

type unwatched struct{}

func (unwatched) Ack([]uint32) {}

// onUpdate logs an update of an outbox row as table.op.invalid.behavior asks. It is
// never an event, so even "fatal" is no reason to stop the others.
func (s *session) onUpdate(rel *decoder.Relation) {
	d := s.opened.Debezium
	if d == nil || d.Capture.OnUpdate == "ignore" || time.Since(s.updateSeenAt) < complainEvery || s.opened.Builder(rel) == nil {
		return
	}
	s.updateSeenAt = time.Now()
	level := slog.LevelError
	if d.Capture.OnUpdate == "warn" {
		level = slog.LevelWarn
	}
	s.r.log.Log(s.ctx, level, "an outbox row was updated; updates are not events", "table", rel.String())
}
