package rig

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
)

// Prometheus is a real server that scrapes and evaluates every second.
type Prometheus struct {
	addr string
	t    T
}

// StartPrometheus scrapes the addresses as the job "walpost", with rules as a rule file's text.
func StartPrometheus(t T, rules string, targets ...string) *Prometheus {
	t.Helper()
	p, dir := &Prometheus{addr: FreeAddr(t), t: t}, tempDir(t, "prometheus")
	list, _ := json.Marshal(targets) // strings always encode
	writeFile(t, filepath.Join(dir, "rules.yml"), rules)
	writeFile(t, filepath.Join(dir, "prometheus.yml"), fmt.Sprintf(`
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [rules.yml]
scrape_configs: [{job_name: walpost, static_configs: [{targets: %s}]}]`, list))
	cmd := exec.Command(PrometheusBin(t, "prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address="+p.addr)
	cmd.Dir = dir
	log := filepath.Join(dir, "log")
	server, err := spawnLogged(cmd, syscall.SIGKILL, log)
	must(t, "start Prometheus", err)
	t.Cleanup(func() {
		server.kill()
		if t.Failed() {
			t.Logf("Prometheus:\n%s", lastLines(readFile(log), 10))
		}
	})
	retry(t, "start Prometheus", func(context.Context) error {
		_, err := p.query("up")
		return err
	})
	return p
}

// Query returns the present value of each series of an expression.
func (p *Prometheus) Query(expr string) []float64 {
	p.t.Helper()
	values, err := p.query(expr)
	must(p.t, "query "+expr, err)
	return values
}

// Wait waits until the expression has a series.
func (p *Prometheus) Wait(expr string) {
	p.t.Helper()
	Eventually(p.t, "Prometheus to return "+expr, func() bool { return len(p.Query(expr)) > 0 })
}

func (p *Prometheus) query(expr string) (values []float64, err error) {
	response, err := probeClient.PostForm("http://"+p.addr+"/api/v1/query", url.Values{"query": {expr}})
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var answer struct {
		Error string
		// A value is a time and a number in a string.
		Data struct {
			Result []struct{ Value [2]json.RawMessage }
		}
	}
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil {
		return nil, err
	}
	if answer.Error != "" {
		return nil, errors.New(answer.Error)
	}
	for _, series := range answer.Data.Result {
		text, _ := strconv.Unquote(string(series.Value[1]))
		value, err := strconv.ParseFloat(text, 64)
		if err != nil {
			return nil, err
		}
		values = append(values, value)
	}
	return values, nil
}

// PrometheusBin finds prometheus or promtool on PATH, or else unpacks Debian's
// packages into the cache. Installing them would need root, and start a service.
func PrometheusBin(t T, program string) string {
	t.Helper()
	if path, err := exec.LookPath(program); err == nil {
		return path
	}
	return filepath.Join(Cached(t, "prometheus", unpackPrometheus), "usr", "bin", program)
}

func unpackPrometheus(dir string) error {
	if _, err := exec.LookPath("apt-get"); err != nil {
		return errors.New("the tests need prometheus and promtool on PATH")
	}
	work := filepath.Join(dir, "apt")
	defer os.RemoveAll(work)
	if err := os.MkdirAll(filepath.Join(work, "partial"), 0o755); err != nil {
		return err
	}
	// Some releases have promtool in a package of its own.
	cmd := exec.Command("sh", "-ec", `
		apt() { apt-get -qq -o Dir::State::Lists="$PWD" -o Dir::Cache="$PWD" "$@"; }
		apt update
		apt download '^prom(etheus|tool)$'
		for package in *.deb; do dpkg-deb -x "$package" ..; done`)
	cmd.Dir = work
	_, err := runTool(cmd)
	return err
}
