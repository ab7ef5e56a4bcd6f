package rig

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"
	"time"
)

// process is a child that somebody is always waiting for.
type process struct {
	cmd  *exec.Cmd
	done chan struct{}
}

// spawner runs functions on a thread that never ends. Linux sends the
// parent-death signal when the forking thread exits, not the process.
var spawner = sync.OnceValue(func() chan<- func() {
	jobs := make(chan func())
	go func() {
		runtime.LockOSThread()
		for job := range jobs {
			job()
		}
	}()
	return jobs
})

// spawn starts cmd, which gets the signal orphaned if this process dies first.
func spawn(cmd *exec.Cmd, orphaned syscall.Signal) (*process, error) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	dieWithParent(cmd.SysProcAttr, orphaned)
	started := make(chan error)
	spawner() <- func() { started <- cmd.Start() }
	if err := <-started; err != nil {
		return nil, err
	}
	p := &process{cmd: cmd, done: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // the outcome is in cmd.ProcessState
		close(p.done)
	}()
	return p, nil
}

// spawnLogged is spawn with all output appended to a file.
func spawnLogged(cmd *exec.Cmd, orphaned syscall.Signal, logPath string) (*process, error) {
	log, err := os.OpenFile(logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	return spawn(cmd, orphaned)
}

// runTool runs cmd to its end and returns its standard output.
func runTool(cmd *exec.Cmd) (string, error) {
	var stdout, stderr output
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	p, err := spawn(cmd, syscall.SIGKILL)
	if err != nil {
		return "", err
	}
	<-p.done
	if !cmd.ProcessState.Success() {
		return "", fmt.Errorf("%s: %s\n%s", cmd.Path, cmd.ProcessState, lastLines(stdout.String()+stderr.String(), 40))
	}
	return stdout.String(), nil
}

func (p *process) running() bool {
	if p == nil {
		return false
	}
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

func (p *process) signal(sig syscall.Signal) {
	if p != nil {
		_ = p.cmd.Process.Signal(sig) // fails only once the process is gone
	}
}

// wait reports whether the process ended within the limit.
func (p *process) wait(limit time.Duration) bool {
	if p == nil {
		return true
	}
	select {
	case <-p.done:
		return true
	case <-time.After(limit):
		return false
	}
}

func (p *process) kill() {
	p.signal(syscall.SIGKILL)
	p.wait(Patience)
}

// output collects a child's writes while a test reads them.
type output struct {
	mu   sync.Mutex
	text []byte
}

func (o *output) Write(b []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.text = append(o.text, b...)
	return len(b), nil
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return string(o.text)
}
