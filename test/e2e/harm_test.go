package e2e

import (
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

// expectPromptStop allows far more than the few seconds that it takes. A client that
// blocks a shutdown does so for ever.
func expectPromptStop(t *testing.T, s *shop.Shop, mode rig.StopMode) {
	t.Helper()
	took := s.Postgres.Stop(mode)
	t.Logf("Postgres stopped in %s", took)
	if took > 30*time.Second {
		t.Fatalf("Postgres took %s to stop", took)
	}
}

func TestPostgresShutsDownUnderAnIdleRelay(t *testing.T) {
	for name, mode := range map[string]rig.StopMode{"fast": rig.Fast, "smart": rig.Smart} {
		t.Run(name, func(t *testing.T) {
			s := shop.Open(t, kafka)
			relay := s.Relay()
			expectPromptStop(t, s, mode)
			relay.WaitUnready("postgres")
			s.Start()
			s.Insert("a1")
			s.Expect("a1")
		})
	}
}

func TestPostgresShutsDownWhileKafkaIsDownAndNothingUnsentIsConfirmed(t *testing.T) {
	for name, events := range map[string]int{"one event pending": 1, "buffer and socket full": 8000} {
		t.Run(name, func(t *testing.T) {
			s := shop.Open(t, kafka)
			link := s.Link()
			s.Config = "buffer: 100kB\npostgres: {timeout: 1h}"
			relay := s.Relay()
			link.Cut()
			s.InsertMany("e", events, 2000)
			relay.WaitUnready("Kafka")
			expectPromptStop(t, s, rig.Fast)
			s.Start()
			link.Restore()
			s.ExpectFirsts(shop.Numbered("e", events)...)
		})
	}
}

func TestConnectionSurvivesAKafkaStallManyTimesTheWalSenderTimeout(t *testing.T) {
	s := shop.Open(t, kafka)
	link := s.Link()
	s.Config = "buffer: 1MB\npostgres: {timeout: 2s}"
	cmd := s.Command()
	cmd.Binary = rig.ReleaseBinary(t)
	relay := rig.StartRelay(t, cmd)
	relay.WaitReady()
	link.Blackhole()
	s.InsertMany("e", 6000, 10_000)
	pid := s.Slot("walpost").ActivePID
	rig.Consistently(t, 30*time.Second, "the same walsender", func() bool {
		time.Sleep(250 * time.Millisecond)
		return s.Slot("walpost").ActivePID == pid
	})
	if peak := relay.PeakRSS(); peak > 45e6 {
		t.Fatalf("a 60 MB backlog took %d bytes of memory", peak)
	}
	link.Restore()
	s.Expect(shop.Numbered("e", 6000)...)
}

func TestRelayRefusesToBeASynchronousStandby(t *testing.T) {
	s := shop.Open(t, kafka)
	relay := s.Relay()
	s.Set("synchronous_standby_names", "*")
	s.Reload()
	relay.WaitUnready("would make walpost a synchronous standby")
	waitFree(t, s)
	s.Set("synchronous_standby_names", `FIRST 1 (replica, "WalPost")`)
	s.Reload()
	s.LaunchUnready("synchronous standby", "list only the real standbys")
	s.Set("synchronous_standby_names", "")
	s.Reload()
	relay.WaitReady()
}

func TestHalfOpenConnectionToPostgresIsNoticedAndReplaced(t *testing.T) {
	s := shop.Open(t, kafka)
	proxy := rig.StartProxy(t, s.Addr())
	s.URL, s.Config = s.URLWith(rig.URLOptions{Addr: proxy.Addr()}), quick
	relay := s.Relay()
	proxy.Blackhole()
	s.Insert("a1")
	relay.WaitUnready("postgres")
	proxy.Cut()
	proxy.Restore()
	s.Expect("a1")

	proxy.BlackholeExisting()
	s.Insert("a2")
	s.ExpectFirsts("a1", "a2")
	shop.Mentions(t, relay.Log(), "the stream went silent")
	relay.WaitReady()
}

func TestHalfOpenConnectionToKafkaIsNoticedAndReplaced(t *testing.T) {
	s := shop.Open(t, kafka)
	link := s.Link()
	s.Config = quick
	relay := s.Relay()
	s.Insert("a1")
	s.Expect("a1")
	link.BlackholeExisting()
	s.Insert("a2")
	s.Expect("a1", "a2")
	relay.WaitReady()
}

// copyData frames a payload as the server does.
func copyData(payload []byte) []byte {
	frame, _ := (&pgproto3.CopyData{Data: payload}).Encode(nil)
	return frame
}

func TestStrayStreamAbortIsIgnored(t *testing.T) {
	s := shop.Open(t, kafka)
	const header = 1 + 4 + 1 + 24 // CopyData, then XLogData
	var injected atomic.Int32
	proxy := s.TamperingProxy(rig.Tamper{Reply: func(message []byte) []byte {
		if message[0] != 'd' || message[5] != 'w' {
			return message
		}
		injected.Add(1)
		abort := append(append([]byte{}, message[5:header]...), 'A', 0, 0, 0, 1, 0, 0, 0, 2)
		return append(copyData(abort), message...)
	}})
	s.URL = s.URLWith(rig.URLOptions{Addr: proxy.Addr()})
	relay := s.Relay()
	s.Insert("a1", "a2")
	s.Expect("a1", "a2")
	equal(t, "aborts were injected", injected.Load() >= 6, true)
	equal(t, "reconnects", relay.Metric("walpost_reconnects_total"), 0)
}

func TestOnlyLSNsFromTheStreamAreConfirmed(t *testing.T) {
	s := shop.Open(t, kafka)
	// Every LSN that SQL or IDENTIFY_SYSTEM returns, except the slot's own, lies far ahead.
	var forged atomic.Int32
	proxy := s.TamperingProxy(rig.Tamper{Reply: func(message []byte) []byte {
		var row pgproto3.DataRow
		if message[0] != 'D' || row.Decode(message[5:]) != nil || strings.Contains(string(message), "pgoutput") {
			return message
		}
		for i, value := range row.Values {
			if strings.HasPrefix(string(value), "0/") && string(value) != "0/0" {
				forged.Add(1)
				row.Values[i] = []byte("7F/0")
			}
		}
		message, _ = row.Encode(nil)
		return message
	}})
	s.URL = s.URLWith(rig.URLOptions{Addr: proxy.Addr()})
	relay := s.Relay()
	s.Insert("a1")
	s.Expect("a1")
	s.Stop(relay)
	equal(t, "LSNs were forged", forged.Load() > 0, true)
	equal(t, "slot is within the WAL", s.Slot("walpost").ConfirmedLSN <= s.CurrentLSN(), true)
}
