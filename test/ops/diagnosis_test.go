package ops

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

func TestStatusWithoutSlotFlagListsTheSlotsOfTheDatabase(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Stop(s.Relay("--slot", "billing"))
	s.Exec(`CREATE ROLE observer LOGIN`)
	for _, role := range []string{"postgres", "observer"} {
		s.URL = s.URLWith(rig.URLOptions{User: role})
		s.Walpost(0, "status --listen "+rig.FreeAddr(t), "the slots of this database are: billing", "walpost status --slot billing")
	}
}

func TestCheckFailsWhileTheRelayIsHalted(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Config = "dead_letters: {mode: halt}\n"
	relay := s.Relay()
	s.Exec(`INSERT INTO outbox (id, aggregate_type, aggregate_id, headers) VALUES ('a1', $1, 'a', '[1]')`, s.Aggregate)
	relay.WaitUnready("halted")
	command := s.Command("check")
	command.Env = append(command.Env, "WALPOST_LISTEN="+relay.Addr)
	result := command.Run(t)
	shop.Mentions(t, result.Stdout, "FAIL  relay", `halted at event "a1"`, "dead_letters.mode: store", "failures: 1")

	// Without the relay's address, the evidence is an old event in a slot that does not advance.
	rig.Eventually(t, "check to find the stall from the database alone", func() bool {
		result := s.Command("check").Run(t)
		return result.Code == 1 && strings.Contains(result.Stdout, "confirms nothing")
	})

	relay.Kill()
	s.Config = ""
	relay = s.Relay()
	s.WaitConfirmed("walpost")
	s.Walpost(0, "check --listen "+relay.Addr, "ok    relay")
}

func TestStatusPrintsAMultilineCauseOnSeveralLines(t *testing.T) {
	t.Parallel()
	// A failed connection has one line for each host.
	url := fmt.Sprintf("postgres://app@%s,%s/shop", rig.FreeAddr(t), rig.FreeAddr(t))
	watcher := rig.Command{Args: []string{"status", "--watch", "--postgres", url, "--listen", rig.FreeAddr(t)}}.Start(t)
	watcher.WaitLog("fix:")
	if output := watcher.Stdout(); strings.Contains(output, `\n`) || strings.Contains(output, `\t`) || !strings.Contains(output, ":\n    ") {
		t.Errorf("expected indented lines without escape sequences:\n%s", output)
	}
}

// verify exits 1 here because its only row is in flight, so it compares nothing.
func TestVerifyLeavesTheSlotsThatRecoveryNeeds(t *testing.T) {
	s := stopped(shop.Open(t, kafka))
	s.Insert("a1")
	s.Exec(`SELECT pg_create_physical_replication_slot('spare' || i) FROM generate_series(4, current_setting('max_replication_slots')::int) i`)
	s.Walpost(1, "verify", "in flight       1", "fewer than 3 replication slots are free")
	s.Exec(`SELECT pg_drop_replication_slot('spare4')`)
	if output := s.Walpost(1, "verify", "in flight       1"); strings.Contains(output, "may include") {
		t.Errorf("expected verify to copy the slot while 3 slots are free:\n%s", output)
	}
}

func TestVerifyFailsIfDescribeConfigsIsDenied(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Relay()
	s.Insert("a1")
	s.Expect("a1")
	s.Brokers = kafka.SASLAddr()
	s.Config = fmt.Sprintf("kafka: {sasl: {mechanism: plain, username: auditor, password: %s}}", kafkaPassword)
	kafka.Allow(t, rig.ACL{User: "auditor", Topic: s.Topic, Operations: []kadm.ACLOperation{kadm.OpRead}})
	s.Walpost(1, "verify", s.Topic, "DescribeConfigs")
	kafka.Allow(t, rig.ACL{User: "auditor", Topic: s.Topic, Operations: []kadm.ACLOperation{kadm.OpDescribeConfigs}})
	s.Walpost(0, "verify")
}
