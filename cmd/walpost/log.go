package main

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"time"

	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/logging"
	"github.com/walpost/walpost/internal/printable"
)

// flushTimeout is how long a blocked stderr may delay the exit.
const flushTimeout = 2 * time.Second

// stderr carries the log, the prompts and the fatal error, in order and without blocking.
type stderr struct {
	*logging.Queue
	logger *slog.Logger
	isJSON bool
}

func openStderr(conf config.Log) *stderr {
	var level slog.Level
	_ = level.UnmarshalText([]byte(conf.Level)) // validated with the config
	s := &stderr{isJSON: conf.Format == "json" || conf.Format == "auto" && !isTerminal(os.Stderr)}
	newHandler := func(w io.Writer) slog.Handler {
		if s.isJSON {
			return slog.NewJSONHandler(w, &slog.HandlerOptions{Level: level})
		}
		return slog.NewTextHandler(w, &slog.HandlerOptions{Level: level})
	}
	s.Queue = logging.NewQueue(os.Stderr, newHandler)
	s.logger = slog.New(newHandler(s.Queue))
	return s
}

// printFatal prints the error that ends a command. A daemon's stderr is read by a log
// collector, so in a JSON log the error is a log line too.
func (s *stderr) printFatal(err error, exitCode int, isDaemon bool) {
	if isDaemon && s.isJSON {
		s.logger.Error(err.Error(), "fix", fault.RemedyOf(err), "exit_code", exitCode)
	} else {
		_, _ = fmt.Fprintln(s, "walpost:", printable.Text(fault.Explain(err)))
	}
}
