package rig

import (
	"context"
	_ "embed"
	"encoding/hex"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"
)

const apicurioVersion = "2.3.1.Final"

// RegistryPath is where a Registry serves Confluent's API.
const RegistryPath = "/apis/ccompat/v6"

var (
	//go:embed avro.pom.xml
	avroPOM string
	//go:embed ReadAvro.java
	readAvroSource string
)

// Registry is Apicurio Registry, with its schemas in memory. Tests may share it.
type Registry struct {
	*sr.Client
	Addr string
}

// registryJar fetches the registry, once.
func registryJar(t T) string {
	t.Helper()
	const app = "apicurio-registry-app-" + apicurioVersion
	home := Cached(t, app, func(dir string) error {
		t.Logf("fetching Apicurio Registry into %s", dir)
		return maven(t, dir, "unpack", "-Dartifact=io.apicurio:apicurio-registry-app:"+apicurioVersion+":tar.gz:all",
			"-DoutputDirectory="+dir, "-DmarkersDirectory="+dir)
	})
	return filepath.Join(home, app+"-runner.jar")
}

// StartRegistry starts a registry with no compatibility rule: under one, this
// version refuses every schema that has references.
func StartRegistry(t T) *Registry {
	t.Helper()
	jar := registryJar(t)
	addr, dir := FreeAddr(t), tempDir(t, "registry")
	logPath := filepath.Join(dir, "registry.log")
	java, _ := javaTool(t, "java")
	jvm, err := spawnLogged(exec.Command(java, slices.Concat(quickJVM, []string{
		"-XX:-UsePerfData", "-Djava.net.preferIPv4Stack=true", "-Djava.io.tmpdir=" + dir,
		"-Dquarkus.http.host=127.0.0.1", "-Dquarkus.http.port=" + portOf(addr), "-jar", jar,
	})...), syscall.SIGKILL, logPath)
	must(t, "start the registry", err)
	t.Cleanup(jvm.kill)
	r := &Registry{Addr: oneAtATime(t, addr)}
	r.Client, err = sr.NewClient(sr.URLs(r.URL()), sr.HTTPClient(&http.Client{Timeout: Patience}))
	must(t, "make a registry client", err)
	retry(t, "wait for the registry", func(ctx context.Context) error {
		if !jvm.running() {
			t.Fatalf("the registry exited while starting:\n%s", lastLines(readFile(logPath), 30))
		}
		// The first write loads classes, which a relay should not have to wait for.
		_, err := r.RegisterSchema(ctx, "warm-up", sr.Schema{Schema: `{"type": "record", "name": "WarmUp", "fields": []}`}, -1, -1)
		return err
	})
	return r
}

// oneAtATime returns the address of a proxy that lets no two requests overlap,
// because Apicurio's store in memory fails concurrent writes.
func oneAtATime(t T, addr string) string {
	proxy := &httputil.ReverseProxy{
		Rewrite:  func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "http", Host: addr}) },
		ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelError), // the client gets a 502
	}
	var turn sync.Mutex
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		turn.Lock()
		defer turn.Unlock()
		// A client that gives up keeps its turn until the registry has finished.
		ctx, cancel := context.WithTimeout(context.Background(), Patience)
		defer cancel()
		proxy.ServeHTTP(w, r.WithContext(ctx))
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// URL is the root of the Confluent-compatible API.
func (r *Registry) URL() string { return "http://" + r.Addr + RegistryPath }

// ReadAvro decodes each record's value with Apache's Java library, by the schema
// that the registry has under the value's id, and returns how Java prints it.
func (r *Registry) ReadAvro(t T, records []*kgo.Record) []string {
	t.Helper()
	source := filepath.Join(tempDir(t, "avro"), "ReadAvro.java")
	writeFile(t, source, readAvroSource)
	args := slices.Concat(quickJVM, []string{"-XX:-UsePerfData", "-Dfile.encoding=UTF-8", "-Dstdout.encoding=UTF-8",
		"-cp", mavenClassPath(t, "avro", avroPOM), source, r.URL()})
	for _, record := range records {
		args = append(args, hex.EncodeToString(record.Value))
	}
	java, _ := javaTool(t, "java")
	out, err := runTool(exec.Command(java, args...))
	must(t, "decode with Apache Avro", err)
	return strings.Split(strings.TrimSuffix(out, "\n"), "\n")
}
