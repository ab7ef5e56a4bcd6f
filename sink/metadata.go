package sink

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/walpost/walpost/internal/bell"
	"github.com/walpost/walpost/internal/retry"
)

const (
	// pingEvery keeps readiness true to life while there is nothing to send.
	pingEvery = 3 * time.Second
	// refreshEvery is how soon added partitions are noticed.
	refreshEvery = time.Minute
	// lookupTimeout is short because any other broker can answer instead.
	lookupTimeout = 5 * time.Second
	// Unavailable topics are looked up at an interval of retryIntervalPerTopic for each of them,
	// but of at least longestBackoff and at most maxRetryInterval.
	retryIntervalPerTopic = time.Millisecond
	maxRetryInterval      = 10 * time.Second
	// creationDelay is how long a topic may be unknown before a name collision is suspected.
	creationDelay = 500 * time.Millisecond
)

// metadataLoop finds leaders, and so paces every retry. It asks brokers itself:
// sarama's Client folds a bad password, a denied topic and a dead broker into
// errors that cannot be told apart, and keeps the credentials it started with.
type metadataLoop struct {
	p           *Producer
	startSender func(*sender)

	conn        *conn
	connectedAt time.Time
	turn        int
	controller  string
	refreshedAt time.Time
	weakTopics  int
	// retryAt is when Producer.unavailable is due.
	retryAt time.Time
	// existingTopics is the cluster's topics at listedAt.
	existingTopics topicIndex
	listedAt       time.Time
}

func (m *metadataLoop) run(ctx context.Context) error {
	defer func() { m.conn.close() }()
	p := m.p
	pause := retry.Backoff(longestBackoff)
	timer := time.NewTimer(0)
	for {
		pinged := false
		select {
		case <-p.lookups:
		case <-timer.C:
			pinged = true
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		if due := m.due(); pinged || len(due) > 0 {
			if err := m.refresh(ctx, due); err != nil {
				m.fail(due, err)
				if err := retry.Sleep(ctx, pause.NextBackOff()); err != nil {
					return err
				}
				timer.Reset(0)
				continue
			}
			pause.Reset()
		}
		timer.Reset(m.untilNext())
	}
}

// due returns the topics to look up now, and offers old refusals again.
func (m *metadataLoop) due() (due []*topic) {
	p := m.p
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	for q := range p.refused {
		if now.Sub(q.refusal.at) > refusalRetry {
			p.pardon(q)
			p.resume(q.topic)
		}
	}
	if now.Sub(m.refreshedAt) > refreshEvery {
		m.refreshedAt = now
		for _, t := range p.topics {
			p.lookUp(t, -time.Second)
		}
	}
	if count := len(p.unavailable); count > 0 && !m.retryAt.After(now) {
		m.retryAt = now.Add(min(max(time.Duration(count)*retryIntervalPerTopic, longestBackoff), maxRetryInterval))
		due = slices.AppendSeq(due, maps.Keys(p.unavailable))
		clear(p.unavailable)
	}
	for t := range p.troubled {
		if !t.lookupAt.After(now) {
			delete(p.troubled, t)
			due = append(due, t)
		}
	}
	return due
}

func (m *metadataLoop) untilNext() time.Duration {
	m.p.mu.Lock()
	defer m.p.mu.Unlock()
	wait := pingEvery
	if len(m.p.unavailable) > 0 {
		wait = min(wait, time.Until(m.retryAt))
	}
	for t := range m.p.troubled {
		wait = min(wait, time.Until(t.lookupAt))
	}
	return wait
}

func (m *metadataLoop) fail(due []*topic, err error) {
	m.disconnect()
	m.p.mu.Lock()
	defer m.p.mu.Unlock()
	m.p.cluster.set(err)
	for _, t := range due {
		m.p.lookUp(t, 0)
	}
}

func (m *metadataLoop) disconnect() {
	m.conn.close()
	m.conn = nil
	m.turn++
}

// refresh looks up the topics; with none it only proves that a broker answers.
func (m *metadataLoop) refresh(ctx context.Context, due []*topic) (err error) {
	kafka := m.p.opts.Kafka
	if m.conn == nil {
		addrs := m.p.brokerAddrs()
		if m.conn, err = dial(ctx, kafka, addrs[m.turn%len(addrs)], min(kafka.Timeout, lookupTimeout)); err != nil {
			return err
		}
		m.connectedAt = time.Now()
	}
	// A topic with a rule must not be created by the broker, with its defaults, and a
	// deleted one not by anyone until it has a record again.
	var ruled, free []*topic
	for _, t := range due {
		if t.rule != nil || !m.p.needs(t) {
			ruled = append(ruled, t)
		} else {
			free = append(free, t)
		}
	}
	if len(ruled) > 0 {
		if err := m.ask(ctx, ruled, false); err != nil {
			return err
		}
	}
	if len(free) > 0 || len(ruled) == 0 {
		if err := m.ask(ctx, free, true); err != nil {
			return err
		}
	}
	// A broker cut off from its controller names stale leaders for ever.
	if len(m.p.Problems()) > 0 && time.Since(m.connectedAt) > lookupTimeout {
		m.disconnect()
	}
	return nil
}

func (m *metadataLoop) ask(ctx context.Context, topics []*topic, autoCreate bool) error {
	request := sarama.NewMetadataRequest(protocol, nil)
	request.Topics, request.AllowAutoTopicCreation = []string{}, autoCreate // nil would ask for all
	for _, t := range topics {
		request.Topics = append(request.Topics, t.name)
	}
	response, err := m.conn.GetMetadata(request)
	if err != nil {
		return brokerFault(m.conn.Addr(), m.p.opts.Kafka, err)
	}
	m.learnBrokers(response)
	answers := make(map[string]*sarama.TopicMetadata, len(response.Topics))
	for _, answer := range response.Topics {
		answers[answer.Name] = answer
	}
	var missing []*topic
	var fresh []*sarama.TopicMetadata
	for _, t := range topics {
		answer := answers[t.name]
		switch {
		case answer == nil:
			m.p.stall(t, m.p.produceFault(t.name, sarama.ErrLeaderNotAvailable))
		case errors.Is(answer.Err, sarama.ErrUnknownTopicOrPartition) && !autoCreate && t.rule != nil && m.p.needs(t):
			missing = append(missing, t)
		case errors.Is(answer.Err, sarama.ErrUnknownTopicOrPartition) && m.p.needs(t):
			m.p.stall(t, m.explainMissing(t))
		case m.p.apply(t, answer):
			fresh = append(fresh, answer)
		}
	}
	m.create(ctx, missing)
	m.warnIfWeak(fresh)
	return nil
}

// explainMissing distinguishes a topic that does not exist from one that cannot exist. A list
// of all topics can be large, so it is read once for each missing topic and then every refreshEvery.
func (m *metadataLoop) explainMissing(t *topic) error {
	f := m.p.describeFailure(opProduce, t.name, sarama.ErrUnknownTopicOrPartition)
	suspectedAt := t.lookupFailure.since.Add(creationDelay) // only this goroutine writes lookupFailure
	if t.lookupFailure.err == nil || time.Now().Before(suspectedAt) {
		return f.explain()
	}
	if sinceListed := time.Since(m.listedAt); sinceListed > refreshEvery || sinceListed > creationDelay && m.listedAt.Before(suspectedAt) {
		m.existingTopics, _ = m.conn.listTopics() // the next request reports a transport error
		m.listedAt = time.Now()
	}
	if existing := m.existingTopics.findCollision(t.name); existing != "" {
		f = f.withCollision(existing)
	}
	return f.explain()
}

func (m *metadataLoop) learnBrokers(response *sarama.MetadataResponse) {
	p := m.p
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cluster, p.reached = trouble{}, true
	p.learned = nil
	for _, broker := range response.Brokers {
		s := p.senders[broker.ID()]
		if s == nil {
			s = &sender{p: p, brokerID: broker.ID(), wake: bell.New()}
			p.senders[broker.ID()] = s
			m.startSender(s)
		}
		s.addr = broker.Addr()
		p.learned = append(p.learned, s.addr)
		if broker.ID() == response.ControllerID {
			m.controller = s.addr
		}
	}
}

// brokerAddrs returns the configured brokers, then those of the last answer.
func (p *Producer) brokerAddrs() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Concat([]string(p.opts.Kafka.Brokers), p.learned)
}

// needs reports whether anything waits for the topic.
func (p *Producer) needs(t *topic) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.isCheckpointTopic(t.name) || len(t.unrouted.entries) > 0 ||
		slices.ContainsFunc(t.partitions, func(part *partition) bool { return !part.empty() })
}

// stall records why the topic's records cannot move, and tries again while there are any.
func (p *Producer) stall(t *topic, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stallLocked(t, err)
}

func (p *Producer) stallLocked(t *topic, err error) {
	t.lookupFailure.set(err)
	if len(t.unrouted.entries) > 0 {
		t.unrouted.trouble.set(err)
		p.retryLater(t)
	}
	for _, part := range t.partitions {
		if part.leader == nil {
			p.awaitLeader(part, err)
		}
	}
}

// awaitLeader keeps looking for the leader of a partition that has records. An
// idle one is looked up again when its next record arrives.
func (p *Producer) awaitLeader(part *partition, err error) {
	part.leader = nil
	if !part.empty() {
		p.postpone(part, err)
	}
}

// apply takes in a topic's metadata and reports whether the topic is new to the producer.
func (p *Producer) apply(t *topic, answer *sarama.TopicMetadata) (fresh bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	count := len(answer.Partitions)
	switch {
	case errors.Is(answer.Err, sarama.ErrInvalidTopic) && len(t.unrouted.entries) > 0:
		p.refuse(&t.unrouted, BadDestination, answer.Err)
		return false
	case !errors.Is(answer.Err, sarama.ErrNoError):
		p.stallLocked(t, p.produceFault(t.name, answer.Err))
		return false
	case count == 0:
		p.stallLocked(t, p.produceFault(t.name, sarama.ErrLeaderNotAvailable))
		return false
	}
	fresh, t.lookupFailure = len(t.partitions) == 0, trouble{}
	if count < len(t.partitions) {
		// The topic was recreated smaller. Its new partition objects start at
		// sequence 0, so they need an id that the old ones never used.
		if p.txn != nil {
			p.abandon(fmt.Errorf("topic %q was recreated", t.name))
			return false
		}
		t.unrouted.entries = p.takeAll(t)
		t.partitions, p.identity = nil, identity{}
	}
	for i := len(t.partitions); i < count; i++ {
		t.partitions = append(t.partitions, &partition{topic: t, index: int32(i)})
	}
	for _, meta := range answer.Partitions {
		if meta.ID < 0 || int(meta.ID) >= count {
			continue
		}
		part := t.partitions[meta.ID]
		if part.leader = p.senders[meta.Leader]; part.leader == nil {
			p.awaitLeader(part, p.produceFault(t.name, sarama.ErrLeaderNotAvailable))
		}
		p.schedule(part)
	}
	p.routeWaiting(t)
	p.progressed()
	return fresh
}

// routeWaiting empties the unrouted queue, up to a record for a partition that
// the topic does not have.
func (p *Producer) routeWaiting(t *topic) {
	q := &t.unrouted
	p.pardon(q)
	for len(q.entries) > 0 {
		e := q.entries[0]
		part := p.partitionFor(t, e.partition, e.key())
		if part == nil {
			p.refuse(q, BadDestination, fmt.Errorf("it names partition %d of %d", e.partition, len(t.partitions)))
			return
		}
		p.push(part, e)
		q.entries, q.trouble = q.entries[1:], trouble{}
	}
	q.entries = nil
}
