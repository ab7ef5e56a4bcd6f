package debezium_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

func TestRigRestartsAnUnresponsiveWorker(t *testing.T) {
	s := newSite(t, "snapshot.mode=no_data")
	dumpDirectory := t.TempDir()
	worker := rig.StartConnect(t, kafka.Addr(), rig.ConnectOptions{RequestTimeout: 15 * time.Second, DumpDirectory: dumpDirectory})
	worker.Create(t, s.Aggregate, s.keys)
	s.waitDebezium()

	worker.Pause()
	s.Insert("a1")
	worker.Status(t, s.Aggregate)
	kafka.WaitIDs(t, []string{"a1"}, s.Topic)

	paths, err := filepath.Glob(filepath.Join(dumpDirectory, "*"))
	if err != nil || len(paths) == 0 {
		t.Fatalf("%s has no thread dump: %v", dumpDirectory, err)
	}
	dump, err := os.ReadFile(paths[0])
	if err != nil {
		t.Fatal(err)
	}
	shop.Mentions(t, string(dump), "Full thread dump", "org.apache.kafka.connect")
}
