package metrics

import (
	"errors"
	"io"
	"net"

	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/health"
	"github.com/walpost/walpost/replication"
)

// The causes of errors. An error's text is never a label.
const (
	causeConnection = "connection"
	causeTimeout    = "timeout"
	causeSetup      = "setup"
	causeConfig     = "config"
	causeOther      = "other"
)

var causes = []string{causeConnection, causeTimeout, causeSetup, causeConfig, causeOther}

// Failed counts an attempt that ended in err.
func (m *Metrics) Failed(source health.Source, err error) {
	m.errors.WithLabelValues(string(source), causeOf(err)).Inc()
}

// countProblem counts the problems of the parts that retry by themselves, once each.
// The relay loop reports every failure of Postgres through Failed.
func (m *Metrics) countProblem(source health.Source, err error) {
	if source != health.Postgres {
		m.Failed(source, err)
	}
}

func causeOf(err error) string {
	network, isNetwork := errors.AsType[net.Error](err)
	switch kind := fault.KindOf(err); {
	case kind == fault.Setup:
		return causeSetup
	case kind == fault.Usage:
		return causeConfig
	case isNetwork && network.Timeout(), errors.Is(err, replication.ErrSilent):
		return causeTimeout
	case isNetwork, errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), replication.ShuttingDown(err):
		return causeConnection
	}
	return causeOther
}
