package upgrade

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

// deployment is two replicas of the previous release, under load, and their replacements.
type deployment struct {
	t *testing.T
	*shop.Shop
	previousLeader, previousStandby *rig.Relay
	currentRelays                   []*rig.Relay
	markerIDs                       []string
}

func waitForStandby(t *testing.T, relay *rig.Relay) *rig.Relay {
	t.Helper()
	rig.Eventually(t, "the relay to be a standby", func() bool {
		_, body := relay.Get("/readyz")
		return strings.HasPrefix(body, "ready: standby")
	})
	return relay
}

func (d *deployment) launchCurrent() *rig.Relay {
	relay := d.Launch()
	d.currentRelays = append(d.currentRelays, relay)
	return relay
}

// addStandby starts a current relay, and lets it observe a leader that advances the slot.
func (d *deployment) addStandby() *rig.Relay {
	relay := waitForStandby(d.t, d.launchCurrent())
	d.waitForDelivery()
	assertNoGap(d.t, d.Shop, relay)
	return relay
}

// waitForDelivery waits until some replica has delivered and confirmed a new event.
func (d *deployment) waitForDelivery() {
	id := fmt.Sprint("m", len(d.markerIDs))
	d.markerIDs = append(d.markerIDs, id)
	d.Insert(id)
	d.WaitConfirmed("walpost")
}

// startWriter commits an event every few milliseconds. stop returns their ids in commit order.
func startWriter(t *testing.T, s *shop.Shop) (stop func() []string) {
	ctx, cancel := context.WithCancel(t.Context())
	var writer sync.WaitGroup
	var ids []string
	writer.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
			id := fmt.Sprintf("%c%d", 'a'+len(ids)%10, len(ids))
			if _, err := s.Pool().Exec(context.WithoutCancel(ctx), s.InsertSQL(id)); err != nil {
				t.Errorf("insert event %s: %v", id, err)
				return
			}
			ids = append(ids, id)
		}
	})
	t.Cleanup(writer.Wait)
	return func() []string {
		cancel()
		writer.Wait()
		return ids
	}
}

func TestRollingUpgradeLosesNothingAndRaisesNoGap(t *testing.T) {
	t.Parallel()
	for name, upgrade := range map[string]func(*deployment){
		"standby first": func(d *deployment) {
			d.Stop(d.previousStandby)
			next := d.addStandby()
			assertFormat(d.t, d.Shop, 1) // the previous leader cannot read format 2
			d.Stop(d.previousLeader)
			waitForLeader(next)
		},
		"standby first, and the leader is killed": func(d *deployment) {
			d.Stop(d.previousStandby)
			next := d.addStandby()
			d.previousLeader.Kill()
			waitForLeader(next)
		},
		"leader first, and the previous standby takes over": func(d *deployment) {
			d.Stop(d.previousLeader)
			waitForLeader(d.previousStandby)
			next := d.addStandby()
			d.Stop(d.previousStandby)
			waitForLeader(next)
		},
		"leader first, and its replacement takes over": func(d *deployment) {
			d.previousStandby.Signal(syscall.SIGSTOP)
			d.Stop(d.previousLeader)
			replacement := waitForLeader(d.launchCurrent())
			d.previousStandby.Signal(syscall.SIGCONT)
			d.waitForDelivery()
			// The previous standby must not take the free slot and advance it past delivered_lsn.
			assertNoGap(d.t, d.Shop, replacement)
			d.Stop(replacement)
			d.currentRelays = nil
			d.previousStandby.WaitLog("has format 2")
			waitForLeader(d.launchCurrent())
			d.previousStandby.Stop()
		},
		"init while the previous replicas run": func(d *deployment) {
			migrateByInit.apply(d.t, d.Shop)
			// The previous leader advances the slot until it reads the new format.
			d.previousLeader.WaitLog("has format 2")
			d.previousStandby.Stop()
			next := d.launchCurrent()
			next.WaitReady()
			d.previousLeader.Stop()
			waitForLeader(next)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := shop.Open(t, kafka)
			s.Config = cleanupConfig
			d := &deployment{t: t, Shop: s, previousLeader: startPrevious(t, s)}
			d.previousStandby = waitForStandby(t, launchPrevious(t, s))
			stopWriter := startWriter(t, s)
			d.waitForDelivery()

			upgrade(d)
			d.addStandby()
			ids := stopWriter()
			var written, markers []*kgo.Record
			for _, record := range shop.Firsts(s.Delivered()) {
				if string(record.Key) == "m" {
					markers = append(markers, record)
				} else {
					written = append(written, record)
				}
			}
			shop.InOrder(t, written, ids)
			shop.InOrder(t, markers, d.markerIDs)
			assertCleanupKeepsOnly(t, s)
			assertNoGap(t, s, d.currentRelays...)
			assertEqual(t, "whether status reports a gap", strings.Contains(s.Walpost(0, "status"), "walpost recover"), false)
			assertFormat(t, s, 2)
		})
	}
}
