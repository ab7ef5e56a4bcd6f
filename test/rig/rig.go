// Package rig starts real servers and the real walpost binary for tests, the
// benchmark and the demo.
//
// Everything listens on loopback, lives in a temporary folder and stops in the
// cleanup of the T that started it. On Linux it also dies with this process.
// What cannot be started or installed is a failure, never a skip.
//
// A Postgres, Proxy or Relay belongs to one test and reports to the T that
// started it. A Kafka is shared between tests, so its methods take the caller's T.
//
// These variables change what the rig runs:
//
//	WALPOST_TEST_PG     Postgres major version, 14 to 19 (default 18)
//	WALPOST_TEST_KAFKA  Kafka version: 3.9, 4.3 or 4.4 (default 4.4)
//	WALPOST_TEST_BIN    a walpost binary to use instead of building one
//	WALPOST_TEST_CACHE  where downloads, templates and builds are kept
package rig

import (
	"context"
	"os"
	"strings"
	"time"
)

// Patience bounds every wait that has no limit of its own. It is generous
// because parallel tests share few cores; only a failing test waits it out.
const Patience = 90 * time.Second

// T is the part of *testing.T that the rig needs. Program provides it elsewhere.
type T interface {
	Helper()
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Failed() bool
	Cleanup(func())
}

// Eventually waits until cond holds, and fails the test after Patience.
func Eventually(t T, what string, cond func() bool) {
	t.Helper()
	Within(t, Patience, what, cond)
}

// Within is Eventually for a condition whose time limit is the thing under test.
func Within(t T, limit time.Duration, what string, cond func() bool) {
	t.Helper()
	if !poll(limit, cond) {
		t.Fatalf("waited %s for %s", limit, what)
	}
}

// Consistently fails the test if cond stops holding during the period.
func Consistently(t T, period time.Duration, what string, cond func() bool) {
	t.Helper()
	if poll(period, func() bool { return !cond() }) {
		t.Fatalf("stopped being true within %s: %s", period, what)
	}
}

func poll(limit time.Duration, cond func() bool) bool {
	deadline := time.Now().Add(limit)
	for pause := 5 * time.Millisecond; !cond(); pause = min(2*pause, 100*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

// retry repeats an operation that fails while a server is starting or electing.
func retry(t T, what string, attempt func(context.Context) error) {
	t.Helper()
	var err error
	if !poll(Patience, func() bool {
		ctx, cancel := context.WithTimeout(context.Background(), Patience/4)
		defer cancel()
		err = attempt(ctx)
		return err == nil
	}) {
		t.Fatalf("%s: %v", what, err)
	}
}

func must(t T, what string, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%s: %v", what, err)
	}
}

// tempDir differs from testing's TempDir in having no private parent, which
// would shut out a server that runs as another user.
func tempDir(t T, name string) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "walpost-"+name+"-")
	must(t, "create a temporary folder", err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func writeFile(t T, path, text string) {
	t.Helper()
	must(t, "write a file", os.WriteFile(path, []byte(text), 0o600))
}

func readFile(path string) string {
	text, _ := os.ReadFile(path) // a log that does not exist yet is empty
	return string(text)
}

func lastLines(text string, n int) string {
	lines := strings.Split(strings.TrimRight(text, "\n"), "\n")
	return strings.Join(lines[max(0, len(lines)-n):], "\n")
}
