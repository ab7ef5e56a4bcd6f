package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// limitCores keeps a plain relay on one core, which outruns the one walsender that feeds
// it. More cores only pass records between their caches and spin while idle. Compression
// and contracts are work enough to share out.
func (a *app) limitCores() {
	if os.Getenv("GOMAXPROCS") == "" && a.source.Config.Kafka.Compression == "none" && a.source.Contracts == nil {
		runtime.GOMAXPROCS(1)
	}
}

// steerHeap lets a small heap triple between collections, which each cost about the
// same, and stops a larger one at a goal, so that a full buffer with many topics does not double.
func (a *app) steerHeap() {
	goal := uint64(18 << 20)
	if a.source.Config.Cleanup.Retain > 0 {
		goal += 3 << 20 // for the entries of the delivery log that wait to be written
	}
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		debug.SetGCPercent(200)
		followHeap(goal)
	}
	go releaseIdleMemory()
}

// releaseIdleMemory returns the memory of a large row or a drained buffer to the OS. An idle
// process would otherwise keep it until the runtime's next periodic collection, and for minutes after.
func releaseIdleMemory() {
	const interval, thresholdBytes = 3 * time.Second, 48 << 20
	samples := []metrics.Sample{{Name: "/gc/cycles/automatic:gc-cycles"}, {Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/free:bytes"}}
	var previousCycleCount uint64
	for range time.Tick(interval) {
		metrics.Read(samples)
		cycleCount, heapBytes := samples[0].Value.Uint64(), samples[1].Value.Uint64()+samples[2].Value.Uint64()
		if cycleCount == previousCycleCount && heapBytes > thresholdBytes {
			debug.FreeOSMemory()
		}
		previousCycleCount = cycleCount
	}
}

// followHeap moves the limit after each collection. A fixed one would keep the collector
// running without end on a heap that has to be larger.
func followHeap(goal uint64) {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/total:bytes"},
		{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/free:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	live, overhead := samples[0].Value.Uint64(), samples[1].Value.Uint64()
	for _, heap := range samples[2:] {
		overhead -= heap.Value.Uint64()
	}
	debug.SetMemoryLimit(int64(overhead + max(goal, live*3/2)))
	// The next collection finds this pointer unreachable.
	runtime.AddCleanup(new(*byte), followHeap, goal)
}
