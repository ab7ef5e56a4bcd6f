package deadletter

import (
	"fmt"
	"log/slog"
	"time"
)

// At most logBurst dead letters are logged singly in each logWindow. One line summarizes the rest.
const (
	logBurst  = 10
	logWindow = 10 * time.Second

	deadLetterRemedy = "see `walpost dead-letters list`, then retry or discard it"
)

// deadLetterLog logs new dead letters at a bounded rate.
type deadLetterLog struct {
	log         *slog.Logger
	windowStart time.Time
	// letterCount counts the dead letters since windowStart, and the next two describe the last.
	letterCount           int
	lastTopic, lastReason string
}

func (g *deadLetterLog) record(l *Letter, now time.Time) {
	g.flushIfDue(now)
	if g.letterCount++; g.letterCount == 1 {
		g.windowStart = now
	}
	g.lastTopic, g.lastReason = l.Topic, l.loggable
	if g.letterCount <= logBurst {
		g.log.Error("dead letter: later events of its key are parked", "event_id", fmt.Sprintf("%.100s", l.EventID),
			"topic", l.Topic, "reason", l.loggable, "fix", deadLetterRemedy)
	}
}

func (g *deadLetterLog) flushIfDue(now time.Time) {
	if now.Sub(g.windowStart) >= logWindow {
		g.flush()
	}
}

// flush ends the window.
func (g *deadLetterLog) flush() {
	if g.letterCount > logBurst {
		g.log.Error("more dead letters were stored than logged", "count", g.letterCount-logBurst,
			"last_topic", g.lastTopic, "last_reason", g.lastReason, "fix", "see `walpost dead-letters list --dead`, then retry or discard them")
	}
	g.letterCount = 0
}
