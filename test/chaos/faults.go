package chaos

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/walpost/walpost/test/chaos/ledger"
)

// lanes is a set of the things that faults act on. Faults overlap unless they share
// one, so no fault undoes another, and at most one broker is ever down.
type lanes uint8

const (
	relays lanes = 1 << iota
	postgresLinks
	kafkaLinks
	postgres
	brokers
)

// Kind is one way to break things.
type Kind struct {
	Name string
	// weight is how often it comes in each round after the first.
	weight int
	lanes  lanes
	// inflict returns once it has undone the damage.
	inflict func(strike)
}

// strike is one fault under way.
type strike struct {
	*world
	rand *rand.Rand
	// leader is the host that last held the slot as the fault began.
	leader *host
}

// KillUnacknowledged kills a relay that has read events which Kafka never got. It
// is the fault that punishes an early confirmation.
var KillUnacknowledged = Kind{"relay: kill -9 while cut off from Kafka", 2, relays | kafkaLinks, func(s strike) {
	s.leader.toKafka.Cut()
	time.Sleep(s.brief() + 200*time.Millisecond)
	s.leader.kill()
	s.leader.toKafka.Restore()
	s.leader.start()
}}

// AllKinds is every fault. None of them excuses a lost event.
var AllKinds = []Kind{
	{"relay: kill -9", 7, relays, func(s strike) {
		s.leader.kill()
		s.leader.start()
	}},
	{"relay: kill -9 of both, started together", 3, relays, func(s strike) {
		for _, h := range s.hosts {
			h.kill()
		}
		for _, h := range s.hosts {
			h.start()
		}
	}},
	KillUnacknowledged,
	{"relay: SIGTERM", 5, relays, func(s strike) {
		s.leader.terminate()
		s.leader.start()
	}},
	{"relay: SIGSTOP within the timeout", 4, relays, func(s strike) { s.leader.freeze(s.brief()) }},
	{"relay: SIGSTOP past the timeout", 2, relays, func(s strike) { s.leader.freeze(s.long()) }},
	// The old leader wakes with a buffer of stale events, while the new one produces.
	{"relay: deposed with unsent events", 1, postgresLinks | kafkaLinks, func(s strike) {
		s.leader.toKafka.Blackhole()
		time.Sleep(s.brief())
		s.leader.toPostgres.Blackhole()
		s.terminateWalsender()
		time.Sleep(s.brief() + relayTimeout/4)
		s.leader.toKafka.Restore()
		time.Sleep(s.brief())
		s.leader.toPostgres.Restore()
	}},

	{"Postgres: restart", 1, postgres, func(s strike) { s.pg.Restart() }},
	{"Postgres: crash", 1, postgres, func(s strike) { s.pg.Crash() }},
	{"Postgres link: cut", 4, postgresLinks, func(s strike) {
		outage(s.leader.toPostgres.Cut, s.brief(), s.leader.toPostgres.Restore)
	}},
	{"Postgres link: blackhole within the timeout", 3, postgresLinks, func(s strike) {
		outage(s.leader.toPostgres.Blackhole, s.brief(), s.leader.toPostgres.Restore)
	}},
	{"Postgres link: blackhole past the timeout", 1, postgresLinks, func(s strike) {
		outage(s.leader.toPostgres.Blackhole, s.long(), s.leader.toPostgres.Restore)
	}},

	{"Kafka: leaders moved", 3, brokers, func(s strike) { s.kafka.RotateLeaders(s.t, s.anyTopic()) }},
	{"Kafka: kill -9 of a broker", 1, brokers, func(s strike) {
		partitions := s.kafka.Partitions(s.t, s.anyTopic())
		// A partition is briefly without a leader, -1, if the machine is starved.
		broker := s.kafka.Brokers[max(0, partitions[s.rand.IntN(len(partitions))].Leader)]
		broker.Kill()
		broker.Start(s.t)
		for _, topic := range s.ledger.Topics {
			s.kafka.WaitInSync(s.t, topic)
		}
	}},
	{"Kafka link: cut", 4, kafkaLinks, func(s strike) {
		outage(s.leader.toKafka.Cut, s.brief(), s.leader.toKafka.Restore)
	}},
	{"Kafka link: cut to one broker", 2, kafkaLinks, func(s strike) {
		proxy := s.leader.toKafka.Proxies[s.rand.IntN(len(s.kafka.Brokers))]
		outage(proxy.Cut, s.brief(), proxy.Restore)
	}},
	{"Kafka link: acknowledgements lost", 3, kafkaLinks, func(s strike) {
		outage(s.leader.toKafka.BlackholeReplies, s.brief(), s.leader.toKafka.Cut)
		s.leader.toKafka.Restore()
	}},
	{"Kafka link: blackhole within the timeout", 2, kafkaLinks, func(s strike) {
		outage(s.leader.toKafka.Blackhole, s.brief(), s.leader.toKafka.Restore)
	}},
	// Requests that the relay has given up on reach the brokers late, beside their retries.
	{"Kafka link: blackhole past the timeout", 1, kafkaLinks, func(s strike) {
		outage(s.leader.toKafka.Blackhole, s.long(), s.leader.toKafka.Restore)
	}},
}

func outage(begin func(), period time.Duration, end func()) {
	begin()
	time.Sleep(period)
	end()
}

// brief is a period that the relay should sit out, and long one that it should not.
func (s strike) brief() time.Duration { return between(s.rand, relayTimeout/20, relayTimeout/4) }
func (s strike) long() time.Duration  { return between(s.rand, relayTimeout*5/4, relayTimeout*7/4) }

func between(r *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(r.Int64N(int64(most-least)))
}

func (s strike) anyTopic() string { return s.ledger.Topics[s.rand.IntN(len(s.ledger.Topics))] }

func (s strike) terminateWalsender() {
	// This fails only if another fault has stopped Postgres, and the walsender with it.
	_, _ = s.pg.Pool().Exec(context.Background(),
		"SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE slot_name = $1", ledger.Slot)
}

func (w *world) hostNamed(name string) *host {
	return w.hosts[max(0, slices.Index(hostNames, name))]
}
