package rig

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

// Command is an invocation of walpost. It runs in an empty folder that is also
// its home, and inherits no PG* or WALPOST_* variable.
type Command struct {
	Args []string
	// Env holds NAME=value pairs.
	Env []string
	// Config is YAML text, passed as a file with --config.
	Config string
	Stdin  string
	// Stderr, if set, replaces the capture of the standard error.
	Stderr *os.File
	// Binary is the program to run, by default the result of Binary.
	Binary string
	// Network, if set, is where it runs.
	Network *Network
}

// Result is the outcome of a command. Code is -1 if a signal ended it.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Run runs walpost to its end.
func Run(t T, args ...string) Result {
	t.Helper()
	return Command{Args: args}.Run(t)
}

// MustRun is Run for a command that has to succeed. It returns the standard output.
func MustRun(t T, args ...string) string {
	t.Helper()
	result := Run(t, args...)
	if result.Code != 0 {
		t.Fatalf("walpost %s exited %d", strings.Join(args, " "), result.Code)
	}
	return result.Stdout
}

// Run runs the command to its end.
func (c Command) Run(t T) Result {
	t.Helper()
	p := c.Start(t)
	code := p.WaitExit()
	return Result{Stdout: p.Stdout(), Stderr: p.Stderr(), Code: code}
}

// Process is a started walpost. When the test ends it is killed, a report of
// the race detector fails the test, and a failed test shows its output.
type Process struct {
	t                    T
	child                *process
	stdout, stderr, both output
	lastPeakRSS          atomic.Int64
}

// Start starts the command without waiting for it.
func (c Command) Start(t T) *Process {
	t.Helper()
	if c.Binary == "" {
		c.Binary = Binary(t)
	}
	cmd := c.Network.command(c.Binary, c.Args...)
	cmd.Dir = tempDir(t, "home")
	if c.Config != "" {
		path := filepath.Join(cmd.Dir, "config.yaml")
		writeFile(t, path, c.Config)
		cmd.Args = append(cmd.Args, "--config", path)
	}
	// The race detector would otherwise add a second to every exit.
	cmd.Env = slices.Concat(cleanEnv(), []string{"HOME=" + cmd.Dir, "GORACE=atexit_sleep_ms=0"}, c.Env)
	// check queries the relay at the default listen address, which the test does not own.
	if len(c.Args) > 0 && c.Args[0] == "check" {
		cmd.Env = slices.Insert(cmd.Env, 0, "WALPOST_LISTEN="+c.Network.freeAddr(t))
	}
	if c.Stdin != "" {
		cmd.Stdin = strings.NewReader(c.Stdin)
	}
	p := &Process{t: t}
	cmd.Stdout, cmd.Stderr = io.MultiWriter(&p.stdout, &p.both), io.MultiWriter(&p.stderr, &p.both)
	if c.Stderr != nil {
		cmd.Stderr = c.Stderr
	}
	var err error
	p.child, err = spawn(cmd, syscall.SIGKILL)
	must(t, "start walpost", err)

	t.Cleanup(func() {
		p.child.kill()
		if _, report, found := strings.Cut(p.Stderr(), "WARNING: DATA RACE"); found {
			report, _, _ = strings.Cut(report, "==================")
			t.Errorf("walpost has a data race:%s", report)
		}
		if t.Failed() {
			t.Logf("%s %s (%s):\n%s", filepath.Base(c.Binary), strings.Join(c.Args, " "), cmd.ProcessState, lastLines(p.Log(), 200))
		}
	})
	return p
}

// Stdout returns the standard output so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr returns the standard error so far.
func (p *Process) Stderr() string { return p.stderr.String() }

// Log returns both outputs so far, interleaved.
func (p *Process) Log() string { return p.both.String() }

// WaitLog waits until either output contains text.
func (p *Process) WaitLog(text string) {
	p.t.Helper()
	p.waitFor("print "+text, func() bool { return strings.Contains(p.Log(), text) })
}

// waitFor is Eventually, but fails as soon as the process is gone.
func (p *Process) waitFor(what string, cond func() bool) {
	p.t.Helper()
	Eventually(p.t, "walpost to "+what, func() bool {
		running := p.Running() // first, so that cond sees all that a dead process did
		met := cond()
		if !met && !running {
			p.t.Fatalf("walpost ended (%s) and did not %s", p.child.cmd.ProcessState, what)
		}
		return met
	})
}

// Running reports whether the process has yet to exit.
func (p *Process) Running() bool { return p.child.running() }

// Done is closed when the process exits, for a wait longer than Patience.
func (p *Process) Done() <-chan struct{} { return p.child.done }

// Signal sends a signal, such as SIGSTOP, without waiting for its effect.
func (p *Process) Signal(sig syscall.Signal) {
	p.PeakRSS() // the last chance to measure
	p.child.signal(sig)
}

// Stop sends SIGTERM and returns the exit code.
func (p *Process) Stop() int {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	return p.WaitExit()
}

// Kill sends SIGKILL and waits until the process is gone.
func (p *Process) Kill() {
	p.t.Helper()
	p.Signal(syscall.SIGKILL)
	p.WaitExit()
}

// WaitExit returns the exit code, or -1 if a signal ended the process.
func (p *Process) WaitExit() int {
	p.t.Helper()
	if !p.child.wait(Patience) {
		p.child.signal(syscall.SIGQUIT) // its goroutines show where it hangs
		p.child.wait(5 * time.Second)
		p.t.Fatalf("walpost did not exit within %s", Patience)
	}
	return p.child.cmd.ProcessState.ExitCode()
}

// PeakRSS is the most resident memory, in bytes, that the process has had: so
// far, or if it has ended, until it was last signalled.
func (p *Process) PeakRSS() int64 {
	if peak := p.child.peakRSS(); peak > p.lastPeakRSS.Load() {
		p.lastPeakRSS.Store(peak)
	}
	return p.lastPeakRSS.Load()
}

// CPUTime is the user and system time that the process has used.
func (p *Process) CPUTime() time.Duration {
	if p.Running() {
		return p.child.liveCPUTime()
	}
	return p.child.cmd.ProcessState.UserTime() + p.child.cmd.ProcessState.SystemTime()
}
