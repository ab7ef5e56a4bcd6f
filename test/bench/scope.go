package main

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/walpost/walpost/test/rig"
)

// scope is the T of one scenario or run, so that a failure ends no more than that.
// Only the main goroutine may call Fatalf.
type scope struct {
	rig.T
	failed atomic.Bool

	mu       sync.Mutex
	cleanups []func()
}

// abandoned is what Fatalf panics with.
type abandoned struct{}

func (s *scope) Errorf(format string, args ...any) {
	s.failed.Store(true)
	s.Logf(format, args...)
}

func (s *scope) Fatalf(format string, args ...any) {
	s.Errorf(format, args...)
	panic(abandoned{})
}

func (s *scope) Failed() bool { return s.failed.Load() }

func (s *scope) Cleanup(f func()) {
	s.T.Cleanup(s.close) // so that an interrupt closes it before the servers that it uses
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, f)
}

func (s *scope) survive(body func()) {
	defer func() {
		if cause := recover(); cause == (abandoned{}) {
			s.failed.Store(true) // it may come from a lasting scope
		} else if cause != nil {
			panic(cause)
		}
	}()
	body()
}

func (s *scope) close() {
	s.mu.Lock()
	cleanups := s.cleanups
	s.cleanups = nil
	s.mu.Unlock()
	for _, f := range cleanups {
		defer s.survive(f)
	}
}

// lasting is the T of a server that stays until the program ends. Its failure ends the
// attempt that is under way.
func (l *lab) lasting() rig.T { return &scope{T: l.t} }

// attempt runs body and then its cleanups, and notes a failure for the final report.
func (l *lab) attempt(what string, body func(rig.T)) (ok bool) {
	s := &scope{T: l.t}
	s.survive(func() { body(s) })
	s.close()
	if s.Failed() {
		fmt.Println("FAILED:", what)
		l.failures = append(l.failures, what)
	}
	return !s.Failed()
}

func must(t rig.T, err error) {
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func tempFile(t rig.T, name, text string) string {
	dir, err := os.MkdirTemp("", "walpost-bench-")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	path := filepath.Join(dir, name)
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}
