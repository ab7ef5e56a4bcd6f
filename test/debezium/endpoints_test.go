package debezium_test

import (
	"encoding/json"
	"io"
	"net/http"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

func ask(t *testing.T, method, url string) (status int, body string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, nil)
	if err != nil {
		t.Fatal(err)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return response.StatusCode, string(text)
}

var pluginVersion = regexp.MustCompile(`,"version":("[^"]*"|null)`)

func TestConnectorEndpointsAnswerAsConnectDoes(t *testing.T) {
	s := newSite(t)
	s.startDebezium()
	relay := s.Launch(s.flags()...)
	relay.WaitReady()
	name := s.Aggregate
	// answer leaves out the worker's address, and the plugin versions that Connect 4.1 added.
	answer := func(root, path string) (status int, body map[string]any) {
		status, text := ask(t, http.MethodGet, root+path)
		text = pluginVersion.ReplaceAllString(strings.ReplaceAll(text, strings.TrimPrefix(root, "http://"), "WORKER"), "")
		if err := json.Unmarshal([]byte(text), &body); err != nil {
			t.Fatalf("%s%s answers %q", root, path, text)
		}
		return status, body
	}
	for _, path := range []string{"/connectors/" + name + "/status", "/connectors/absent/status", "/connectors?expand=status"} {
		wantStatus, want := answer(connect.URL(), path)
		if strings.Contains(path, "expand") {
			want = map[string]any{name: want[name]} // the worker runs other tests' connectors too
		}
		if status, got := answer("http://"+relay.Addr, path); status != wantStatus || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: walpost answers %d %v, and Connect %d %v", path, status, got, wantStatus, want)
		}
	}
	_, list := relay.Get("/connectors")
	equal(t, "the list", strings.TrimSpace(list), `["`+name+`"]`)
	status, _ := ask(t, http.MethodPost, "http://"+relay.Addr+"/connectors")
	equal(t, "the status of a POST", status, http.StatusMethodNotAllowed)

	connect.Stop(t, name)
	relay.WaitLog(`"streaming"`)
	s.Postgres.Stop(rig.Fast)
	rig.Eventually(t, "the task to fail", func() bool {
		_, body := relay.Get("/connectors/" + name + "/status")
		return strings.Contains(body, `"id":0,"state":"FAILED"`)
	})
	_, body := relay.Get("/connectors/" + name + "/status")
	shop.Mentions(t, body, `"trace":"not ready`)
}
