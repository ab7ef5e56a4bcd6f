package rig

import (
	"fmt"
	"os"
	"os/signal"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
)

// Program is the T of a main function or a TestMain.
type Program struct {
	failed atomic.Bool
	// exiting is locked for good by the first goroutine to exit.
	exiting sync.Mutex

	mu       sync.Mutex
	cleanups []func()
}

// Main runs body, then its cleanups, and exits with body's code, or with 1 if
// anything failed. An interrupt also cleans up first.
func Main(body func(*Program) int) {
	p := &Program{}
	interrupted := make(chan os.Signal, 1)
	signal.Notify(interrupted, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-interrupted
		p.exit(130)
	}()
	defer p.cleanUp() // reached only by a panic
	p.exit(body(p))
}

// Helper does nothing: a Program prints no line numbers.
func (p *Program) Helper() {}

// Logf prints a line to stderr.
func (p *Program) Logf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, format+"\n", args...)
}

// Errorf prints a line and makes the program exit 1 in the end.
func (p *Program) Errorf(format string, args ...any) {
	p.failed.Store(true)
	p.Logf(format, args...)
}

// Fatalf prints a line, cleans up and exits 1. Any goroutine may call it, but
// a cleanup may not.
func (p *Program) Fatalf(format string, args ...any) {
	p.Errorf(format, args...)
	p.exit(1)
}

// Failed reports whether Errorf or Fatalf was called.
func (p *Program) Failed() bool { return p.failed.Load() }

// Cleanup registers a function to run at exit, last in first out.
func (p *Program) Cleanup(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cleanups = append(p.cleanups, f)
}

func (p *Program) exit(code int) {
	p.exiting.Lock()
	p.cleanUp()
	if code == 0 && p.Failed() {
		code = 1
	}
	os.Exit(code)
}

func (p *Program) cleanUp() {
	p.mu.Lock()
	cleanups := p.cleanups
	p.cleanups = nil
	p.mu.Unlock()
	for _, cleanup := range slices.Backward(cleanups) {
		cleanup()
	}
}
