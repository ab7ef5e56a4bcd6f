package rig

import (
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Relay is a running "walpost run".
type Relay struct {
	*Process
	// Addr is where it serves its metrics and probes.
	Addr string
}

// StartRelay starts "walpost run" on a free --listen address, with cmd.Args as
// its other flags. It does not wait for the relay to become ready.
func StartRelay(t T, cmd Command) *Relay {
	t.Helper()
	addr := cmd.Network.freeAddr(t)
	cmd.Args = slices.Concat([]string{"run", "--listen", addr}, cmd.Args)
	return &Relay{Process: cmd.Start(t), Addr: addr}
}

var probeClient = &http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}

// Get requests a path such as /healthz. With no answer, it returns 0 and the error's text.
func (r *Relay) Get(path string) (status int, body string) {
	response, err := probeClient.Get("http://" + r.Addr + path)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, err.Error()
	}
	return response.StatusCode, string(text)
}

// Ready reports whether /readyz answers 200.
func (r *Relay) Ready() bool {
	status, _ := r.Get("/readyz")
	return status == http.StatusOK
}

// WaitReady waits until /readyz answers 200.
func (r *Relay) WaitReady() {
	r.t.Helper()
	r.waitReadyz(http.StatusOK, "")
}

// WaitUnready waits until /readyz answers 503 with text in its body, and returns the body.
func (r *Relay) WaitUnready(text string) string {
	r.t.Helper()
	return r.waitReadyz(http.StatusServiceUnavailable, text)
}

func (r *Relay) waitReadyz(wantStatus int, text string) string {
	r.t.Helper()
	var status int
	var body string
	answered := func() bool { return status == wantStatus && strings.Contains(body, text) }
	poll(Patience, func() bool {
		status, body = r.Get("/readyz")
		return answered() || !r.Running()
	})
	if !answered() {
		r.t.Fatalf("/readyz answers %d %q, want %d with %q (running: %t)", status, body, wantStatus, text, r.Running())
	}
	return body
}

// Metric returns the sum of a metric's series that have all the labels, given
// as "topic=orders". It is 0 if there is no such series.
func (r *Relay) Metric(name string, labels ...string) float64 {
	r.t.Helper()
	sum, _ := r.LookupMetric(name, labels...)
	return sum
}

// LookupMetric is Metric, and also reports whether any series matched.
func (r *Relay) LookupMetric(name string, labels ...string) (sum float64, found bool) {
	r.t.Helper()
	var page string
	r.waitFor("serve /metrics", func() bool {
		var status int
		status, page = r.Get("/metrics")
		return status == http.StatusOK
	})
	for line := range strings.Lines(page) {
		if !seriesMatches(line, name, labels) {
			continue
		}
		value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
		must(r.t, "read metric "+name, err)
		sum, found = sum+value, true
	}
	return sum, found
}

func seriesMatches(line, name string, labels []string) bool {
	if !strings.HasPrefix(line, name+" ") && !strings.HasPrefix(line, name+"{") {
		return false
	}
	for _, label := range labels {
		key, value, _ := strings.Cut(label, "=")
		pair := key + "=" + strconv.Quote(value)
		if !strings.Contains(line, "{"+pair) && !strings.Contains(line, ","+pair) {
			return false
		}
	}
	return true
}
