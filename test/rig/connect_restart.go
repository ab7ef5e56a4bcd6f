package rig

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"strings"
	"syscall"
	"time"
)

// connectorDefinition is the body of POST /connectors. A standalone worker keeps it only in memory.
type connectorDefinition struct {
	Name   string            `json:"name"`
	Config map[string]string `json:"config"`
	State  string            `json:"initial_state,omitempty"`
}

// updateDefinition records a change before it is requested, so that a restart during the request applies it.
func (c *Connect) updateDefinition(name string, update func(*connectorDefinition)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	definition := c.definitions[name]
	definition.Name = name
	update(&definition)
	if c.definitions[name] = definition; definition.Config == nil {
		delete(c.definitions, name)
	}
}

// currentJVM waits for a restart in progress, and returns the worker's process.
func (c *Connect) currentJVM() *process {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.jvm
}

// Pause stops the worker with SIGSTOP, so that requests time out.
func (c *Connect) Pause() { c.currentJVM().signal(syscall.SIGSTOP) }

// callWithRestart restarts the worker if the request times out. It retries the request once
// after a restart, also one by another caller, and reports whether there was one.
func (c *Connect) callWithRestart(t T, method, path string, body []byte) (response []byte, restarted bool, err error) {
	t.Helper()
	jvm := c.currentJVM()
	response, err = c.callWithTimeout(c.requestTimeout, method, path, body)
	if errors.Is(err, context.DeadlineExceeded) {
		c.restartJVM(t, jvm, method+" "+path)
	}
	if err == nil || c.currentJVM() == jvm {
		return response, false, err
	}
	response, err = c.callWithTimeout(Patience, method, path, body)
	return response, true, err
}

func (c *Connect) callWithTimeout(timeout time.Duration, method, path string, body []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return c.call(ctx, method, path, body)
}

// restartJVM replaces the unresponsive process, unless another caller has, and creates its connectors again.
func (c *Connect) restartJVM(t T, unresponsive *process, request string) {
	t.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.jvm != unresponsive {
		return
	}
	dump := c.captureThreadDump()
	// go test discards the log of a test that passes, so the dump is also kept in a file.
	file, err := os.CreateTemp(c.dumpDirectory, "walpost-connect-threads-*.txt")
	must(t, "create the thread dump file", err)
	must(t, "close the thread dump file", file.Close())
	writeFile(t, file.Name(), dump)
	t.Logf("restarting Kafka Connect: %s timed out after %s; thread dump, also in %s:\n%s", request, c.requestTimeout, file.Name(), dump)

	c.jvm.kill()
	c.startJVM(t)
	for name, definition := range c.definitions {
		body, err := json.Marshal(definition)
		must(t, "encode connector "+name, err)
		// Validation fails if the connector's test has stopped its database.
		if _, err := c.callWithTimeout(Patience, http.MethodPost, "/connectors", body); err != nil {
			t.Logf("cannot create connector %s after the restart: %v", name, err)
		}
	}
}

// captureThreadDump returns what the JVM prints on SIGQUIT: its threads, any deadlock and its heap usage.
func (c *Connect) captureThreadDump() string {
	const timeout = 20 * time.Second
	offset := len(c.Log())
	c.jvm.signal(syscall.SIGQUIT)
	c.jvm.signal(syscall.SIGCONT) // a stopped process handles no signal
	if !poll(timeout, func() bool { return strings.Contains(c.Log()[offset:], "\nHeap") }) {
		return c.Log()[offset:] + "\nthe dump is incomplete after " + timeout.String()
	}
	return c.Log()[offset:]
}
