package rig

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

//go:embed connect.pom.xml
var connectPOM string

// ConnectOptions describes a worker. The zero value has JsonConverter with schemas
// for keys and values, as Debezium's image does, and commits offsets every second.
type ConnectOptions struct {
	// Properties override the rig's worker settings, such as "producer.linger.ms": "5".
	Properties map[string]string
	// JVM replaces the rig's flags, which are for a quick start.
	JVM []string
	// Java is the program to run, by default the one on PATH.
	Java string
	// Network, if set, is where it runs.
	Network *Network
	// RequestTimeout is how long a REST request may take before the worker is restarted, 60 s by default.
	RequestTimeout time.Duration
	// DumpDirectory receives the thread dump of each restart. The default is the system's temporary directory.
	DumpDirectory string
}

// Connect is a standalone Kafka Connect worker with Debezium's Postgres connector.
// Tests may share it, so its methods take the caller's T.
type Connect struct {
	// WorkerFile is the path of the worker's properties.
	WorkerFile string

	url            string
	logPath        string
	dumpDirectory  string
	requestTimeout time.Duration
	newCommand     func() *exec.Cmd

	// mu guards the rest, and is held during a restart.
	mu          sync.Mutex
	jvm         *process
	definitions map[string]connectorDefinition
}

// connectClassPath fetches the jars of Kafka Connect and Debezium, once, and returns their class path.
func connectClassPath(t T) string {
	t.Helper()
	return mavenClassPath(t, "connect", connectPOM)
}

// StartConnect starts a worker that produces to brokers, and waits until it takes connectors.
func StartConnect(t T, brokers string, opts ConnectOptions) *Connect {
	t.Helper()
	classPath, dir := connectClassPath(t), tempDir(t, "connect")
	c := &Connect{
		WorkerFile: filepath.Join(dir, "worker.properties"),
		url:        "http://" + opts.Network.freeAddr(t),
		logPath:    filepath.Join(dir, "connect.log"),

		dumpDirectory:  opts.DumpDirectory,
		requestTimeout: cmp.Or(opts.RequestTimeout, time.Minute),
		definitions:    map[string]connectorDefinition{},
	}
	properties := map[string]string{
		"bootstrap.servers":            brokers,
		"listeners":                    c.url,
		"key.converter":                "org.apache.kafka.connect.json.JsonConverter",
		"value.converter":              "org.apache.kafka.connect.json.JsonConverter",
		"offset.storage.file.filename": filepath.Join(dir, "offsets"),
		"offset.flush.interval.ms":     "1000",
		"plugin.discovery":             "service_load", // scanning every jar takes many seconds
	}
	maps.Copy(properties, opts.Properties)
	var text strings.Builder
	for _, key := range slices.Sorted(maps.Keys(properties)) {
		text.WriteString(key + "=" + properties[key] + "\n")
	}
	writeFile(t, c.WorkerFile, text.String())

	if opts.JVM == nil {
		opts.JVM = quickJVM
	}
	java, _ := javaTool(t, "java")
	c.newCommand = func() *exec.Cmd {
		return opts.Network.command(cmp.Or(opts.Java, java), slices.Concat(opts.JVM, []string{
			"-XX:-UsePerfData", "-Djava.net.preferIPv4Stack=true", "-Djava.io.tmpdir=" + dir,
			"-Duser.timezone=UTC", "-Dfile.encoding=UTF-8", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
			"-cp", classPath, "org.apache.kafka.connect.cli.ConnectStandalone", c.WorkerFile,
		})...)
	}
	t.Cleanup(func() { c.currentJVM().kill() })
	c.startJVM(t)
	return c
}

func (c *Connect) startJVM(t T) {
	t.Helper()
	var err error
	c.jvm, err = spawnLogged(c.newCommand(), syscall.SIGKILL, c.logPath)
	must(t, "start Kafka Connect", err)
	retry(t, "wait for Kafka Connect", func(ctx context.Context) error {
		if !c.jvm.running() {
			t.Fatalf("Kafka Connect exited while starting:\n%s", lastLines(c.Log(), 30))
		}
		_, err := c.call(ctx, http.MethodGet, "/health", nil)
		return err
	})
}

// URL is the root of the worker's REST API.
func (c *Connect) URL() string { return c.url }

// CPUTime is the user and system time that the worker has used.
func (c *Connect) CPUTime() time.Duration { return c.currentJVM().liveCPUTime() }

// PeakRSS is the most resident memory, in bytes, that the worker has had.
func (c *Connect) PeakRSS() int64 { return c.currentJVM().peakRSS() }

// Log returns the errors that the worker has logged.
func (c *Connect) Log() string { return readFile(c.logPath) }

// DebeziumConfig returns the keys that point a connector at the database postgres, through pgoutput.
func DebeziumConfig(pg *Postgres) map[string]string {
	host, port, _ := net.SplitHostPort(pg.Addr()) // the rig made the address
	return map[string]string{
		"connector.class":   "io.debezium.connector.postgresql.PostgresConnector",
		"plugin.name":       "pgoutput",
		"database.hostname": host,
		"database.port":     port,
		"database.user":     "postgres",
		"database.dbname":   "postgres",
	}
}

func (c *Connect) call(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.url+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s: %s", response.Status, answer)
	}
	return answer, err
}

func (c *Connect) mustCall(t T, method, connector, path string, body []byte) []byte {
	t.Helper()
	path = "/connectors/" + connector + path
	answer, _, err := c.callWithRestart(t, method, path, body)
	must(t, method+" "+path, err)
	return answer
}

// Create starts a connector, or gives an existing one a new config. It does not wait for the task.
func (c *Connect) Create(t T, name string, config map[string]string) {
	t.Helper()
	body, err := json.Marshal(config)
	must(t, "encode a connector's config", err)
	c.updateDefinition(name, func(d *connectorDefinition) { d.Config = maps.Clone(config) })
	c.mustCall(t, http.MethodPut, name, "/config", body)
}

// ConnectorStatus is the state of a connector and of its one task, such as RUNNING, STOPPED or FAILED.
type ConnectorStatus struct {
	// Task is empty while there is none.
	Connector, Task string
	// Trace is the exception that ended a failed task.
	Trace string
}

// Status returns a connector's present state.
func (c *Connect) Status(t T, name string) ConnectorStatus {
	t.Helper()
	var answer struct {
		Connector struct{ State string }
		Tasks     []struct{ State, Trace string }
	}
	must(t, "decode a connector's status", json.Unmarshal(c.mustCall(t, http.MethodGet, name, "/status", nil), &answer))
	status := ConnectorStatus{Connector: answer.Connector.State}
	for _, task := range answer.Tasks {
		status.Task, status.Trace = task.State, task.Trace
	}
	return status
}

// Stop ends a connector's task, which frees its slot, and keeps its config and offsets.
func (c *Connect) Stop(t T, name string) {
	t.Helper()
	c.updateDefinition(name, func(d *connectorDefinition) { d.State = "STOPPED" })
	c.mustCall(t, http.MethodPut, name, "/stop", nil)
	Eventually(t, "connector "+name+" to stop", func() bool { return c.Status(t, name) == ConnectorStatus{Connector: "STOPPED"} })
}

// Resume starts a stopped connector again. It does not wait for the task.
func (c *Connect) Resume(t T, name string) {
	t.Helper()
	c.updateDefinition(name, func(d *connectorDefinition) { d.State = "" })
	c.mustCall(t, http.MethodPut, name, "/resume", nil)
}

// ResetOffsets makes a stopped connector forget its position.
func (c *Connect) ResetOffsets(t T, name string) {
	t.Helper()
	c.mustCall(t, http.MethodDelete, name, "/offsets", nil)
}

// Delete removes a connector. Its offsets stay, under its name.
func (c *Connect) Delete(t T, name string) {
	t.Helper()
	c.updateDefinition(name, func(d *connectorDefinition) { d.Config = nil })
	// A restarted worker does not have the connector.
	if _, restarted, err := c.callWithRestart(t, http.MethodDelete, "/connectors/"+name, nil); !restarted {
		must(t, "delete connector "+name, err)
	}
}

// Keytool runs Java's own tool for key stores.
func Keytool(t T, args ...string) {
	t.Helper()
	keytool, _ := javaTool(t, "keytool")
	_, err := runTool(exec.Command(keytool, append(args, "-noprompt", "-J-XX:TieredStopAtLevel=1")...))
	must(t, "run keytool", err)
}
