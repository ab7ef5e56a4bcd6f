package sink

import (
	"slices"
	"strings"
	"time"
)

const (
	// grace hides faults that pass by themselves, such as a leader election.
	grace = 1500 * time.Millisecond
	// slowRequest is when an unanswered request is reported, well before it times out.
	// A shorter throttle time is only logged.
	slowRequest = 5 * time.Second
	// maxProblems bounds the result of Problems, which is called often and may cover thousands of topics.
	maxProblems = 10
)

// trouble is the latest error of an unbroken run of failures.
type trouble struct {
	err   error
	since time.Time
}

func (t *trouble) set(err error) {
	if t.err == nil {
		t.since = time.Now()
	}
	t.err = err
}

// Reached reports whether a broker has ever answered.
func (p *Producer) Reached() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.reached
}

// Problems returns what keeps records from flowing now, each once, with its remedy, up to maxProblems.
func (p *Producer) Problems() []error {
	p.mu.Lock()
	defer p.mu.Unlock()
	var found []error
	graceStart := time.Now().Add(-grace)
	add := func(t trouble) {
		if t.err != nil && t.since.Before(graceStart) {
			found = insertProblem(found, t.err)
		}
	}
	add(p.cluster)
	if len(found) > 0 {
		return found // with no broker to ask, every other fault is only this one again
	}
	if p.txn != nil && p.cluster.err == nil {
		add(p.txn.trouble)
	}
	for _, t := range p.topics {
		add(t.unrouted.trouble)
		for _, part := range t.partitions {
			if !part.empty() {
				add(part.trouble)
			}
		}
	}
	for _, s := range p.senders {
		switch {
		case s.throttle.isActive() && s.throttle.duration > slowRequest && p.budget.Used() > 0:
			found = insertProblem(found, throttleFault(s.addr, p.opts.Kafka.ClientID, s.throttle.duration))
		case !s.sentAt.IsZero() && time.Since(s.sentAt) > slowRequest:
			found = insertProblem(found, slowBrokerFault(s.addr))
		}
	}
	return found
}

// insertProblem keeps problems sorted by text, distinct, and at most maxProblems long.
func insertProblem(problems []error, err error) []error {
	index, isDuplicate := slices.BinarySearchFunc(problems, err.Error(), func(problem error, text string) int {
		return strings.Compare(problem.Error(), text)
	})
	if isDuplicate || index == maxProblems {
		return problems
	}
	return slices.Insert(problems[:min(len(problems), maxProblems-1)], index, err)
}
