package sink

import (
	"context"
	"net"
	"time"

	"github.com/IBM/sarama"
	"github.com/rcrowley/go-metrics"

	"github.com/walpost/walpost/internal/config"
)

// protocol is a ceiling; sarama lowers each request to what its broker speaks.
var protocol = sarama.V2_8_0_0

// sarama keeps meters and histograms for every request unless this is set.
func init() { metrics.UseNilMetrics = true }

// conn is one connection to one broker. It is never reopened, so that each new
// one reads certificates and secrets afresh.
type conn struct {
	*sarama.Broker
	hangUp context.CancelFunc
}

// dial connects and authenticates. The end of ctx closes the socket, which is the
// only way to interrupt a Broker that waits for an answer.
func dial(ctx context.Context, kafka config.Kafka, addr string, timeout time.Duration) (*conn, error) {
	ctx, hangUp := context.WithCancel(ctx)
	c := &conn{Broker: sarama.NewBroker(addr), hangUp: hangUp}
	conf, err := saramaConfig(ctx, kafka, timeout)
	if err == nil {
		err = c.Open(conf)
	}
	if err == nil {
		_, err = c.Connected()
	}
	if err != nil {
		hangUp()
		return nil, brokerFault(addr, kafka, err)
	}
	// Closing the socket does not interrupt a request that waits for a throttle time.
	context.AfterFunc(ctx, func() { _ = c.Close() })
	return c, nil
}

func (c *conn) close() {
	if c != nil {
		c.hangUp()
		_ = c.Close()
	}
}

func saramaConfig(ctx context.Context, kafka config.Kafka, timeout time.Duration) (conf *sarama.Config, err error) {
	conf = sarama.NewConfig()
	conf.Version, conf.ClientID = protocol, kafka.ClientID
	conf.Net.ReadTimeout, conf.Net.WriteTimeout = timeout, timeout
	conf.Net.Proxy.Enable, conf.Net.Proxy.Dialer = true, dialer{ctx, min(timeout, lookupTimeout)}
	if conf.Net.TLS.Config, err = kafka.TLS.Load(); err != nil {
		return nil, err
	}
	conf.Net.TLS.Enable = conf.Net.TLS.Config != nil
	return conf, configureSASL(ctx, conf, kafka.SASL)
}

// dialer carries a context into sarama, whose interface has none.
type dialer struct {
	ctx     context.Context
	timeout time.Duration
}

func (d dialer) Dial(network, addr string) (net.Conn, error) {
	socket, err := (&net.Dialer{Timeout: d.timeout}).DialContext(d.ctx, network, addr)
	if err == nil {
		context.AfterFunc(d.ctx, func() { _ = socket.Close() })
	}
	return socket, err
}
