package contracts

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

func TestContractsHoldUnderExactlyOnceAndPolling(t *testing.T) {
	for _, mode := range []string{"delivery: exactly-once", "source: poll"} {
		t.Run(mode, func(t *testing.T) {
			s, proxy := shop.Open(t, kafka), rig.StartProxy(t, registry.Addr)
			s.Exec(`ALTER TABLE outbox ADD published_at timestamptz`)
			id := register(t, s.Aggregate, sr.Schema{Schema: counter("int")})
			s.Config = withRegistry("http://"+proxy.Addr()+rig.RegistryPath, "{type: Counted, subject: "+s.Aggregate+"}") + mode + "\n"
			relay := s.Launch()
			relay.WaitReady()
			proxy.Cut()
			insert(s, "a1", "Counted", `{"n": 1}`)
			relay.WaitUnready("the schema registry does not answer")
			insert(s, "a2", "Counted", `{"n": 5000000000}`)
			insert(s, "a3", "Counted", `{"n": 3}`)
			insert(s, "b1", "Counted", `{"n": 1}`)
			equal(t, "the marked rows", rig.Value[int](s.Postgres, `SELECT count(published_at) FROM outbox`), 0)
			proxy.Restore()
			rig.Eventually(t, "a3 to be parked", func() bool { return strings.Contains(letters(s), "a3 parked") })
			shop.Mentions(t, letters(s), "a2 dead: its payload breaks version 1")
			records := kafka.WaitRecords(t, 2, s.Topic)
			shop.InOrder(t, records, []string{"a1", "b1"})
			equal(t, "the value", string(records[0].Value), string([]byte{0, 0, 0, 0, id, 2}))

			register(t, s.Aggregate, sr.Schema{Schema: counter("long")})
			s.Walpost(0, "dead-letters retry --all --yes")
			shop.InOrder(t, kafka.WaitRecords(t, 4, s.Topic), []string{"a1", "b1", "a2", "a3"})
		})
	}
}

func TestMemberNamesOfAPayloadStayOutOfTheLogAndHTTP(t *testing.T) {
	s := shop.Open(t, kafka)
	file := write(t, t.TempDir(), "owed.json", `{"properties": {"owed": {"additionalProperties": {"minimum": 0}}}}`)
	contracts := fmt.Sprintf("contracts: {schemas: [{type: Owed, file: %q}]}\n", file)
	s.Config = contracts + "dead_letters: {mode: halt}\n"
	halted := s.Relay()
	insert(s, "a1", "Owed", `{"owed": {"ann@shop.invalid": -1}}`)
	shown := halted.WaitUnready("/owed/* fails minimum")
	s.Stop(halted)

	s.Config = contracts
	relay := s.Launch()
	relay.WaitLog("/owed/* fails minimum")
	shop.Mentions(t, letters(s), "/owed/ann@shop.invalid fails minimum")
	equal(t, "whether the name was shown", strings.Contains(shown+halted.Log()+relay.Log(), "ann@"), false)
}

func TestContractThatNoRowCouldMeetStopsTheStart(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Config = withRegistry(registry.URL(), "{type: Placed, subject: "+s.Aggregate+", payload: protobuf}")
	s.Walpost(2, "run", `column "payload" of public.outbox holds JSON`)
}
