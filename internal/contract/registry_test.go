package contract

import (
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/walpost/walpost/internal/config"
)

// The fake is for failures that a real registry cannot be asked to have.
func fakeRegistry(t testing.TB, schemas ...config.Schema) (*srfake.Registry, config.Contracts) {
	fake := srfake.New()
	t.Cleanup(fake.Close)
	return fake, config.Contracts{Schemas: schemas, Registry: config.Registry{URL: config.List{fake.URL()}}}
}

func add(t testing.TB, fake *srfake.Registry, subject string, schema sr.Schema) {
	t.Helper()
	_, _, err := fake.RegisterSchema(subject, schema)
	must(t, err)
}

// fail makes the fake answer every request with a status, and counts them.
func fail(fake *srfake.Registry, status int) *atomic.Int64 {
	var requests atomic.Int64
	fake.ClearInterceptors()
	fake.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
		requests.Add(1)
		w.Header().Set("Location", "/elsewhere")
		http.Error(w, "a proxy's page, with a secret", status)
		return true
	})
	return &requests
}

func TestNoAnswerOfTheRegistryMakesADeadLetter(t *testing.T) {
	fake, conf := fakeRegistry(t, config.Schema{Type: "T", Subject: "s"})
	o := open(t, conf)
	for _, version := range []string{"", "1"} {
		fake.ClearInterceptors()
		expect(t, o.build("T", version, "1"), "wait:", `does not have subject "s"`)
		for _, status := range []int{200, 307, 401, 403, 404, 409, 422, 429, 500, 503} {
			requests := fail(fake, status)
			got := o.build("T", version, "1")
			if expect(t, got, "wait:"); strings.Contains(got, "secret") || requests.Load() != 1 {
				t.Errorf("HTTP %d gave %q after %d requests", status, got, requests.Load())
			}
		}
	}
	fake.ClearInterceptors()
	add(t, fake, "s", sr.Schema{Schema: `"int"`})
	expect(t, o.build("T", "", "1"), "v1 \x00\x00\x00\x00\x01\x02")
	expect(t, o.build("T", "2", "1"), "dead:", "does not have version 2")
}

func TestSilentRegistryTimesOut(t *testing.T) {
	fake, conf := fakeRegistry(t, config.Schema{Type: "T", Subject: "s"})
	fake.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		<-r.Context().Done()
		return true
	})
	conf.Registry.Timeout = 20 * time.Millisecond
	expect(t, open(t, conf).build("T", "", "1"), "wait:", "does not answer")
}

func TestLatestVersionIsRefreshedAndOutlastsAnOutage(t *testing.T) {
	fake, conf := fakeRegistry(t, config.Schema{Type: "T", Subject: "s"})
	conf.Registry.Refresh = time.Nanosecond
	o := open(t, conf)
	add(t, fake, "s", sr.Schema{Schema: `"int"`})
	expect(t, o.build("T", "", "1"), "v1 ")
	add(t, fake, "s", sr.Schema{Schema: `"long"`})
	expect(t, o.build("T", "", "1"), "v2 ")
	expect(t, o.build("T", "", `"a"`), "dead:", "version 2")

	requests := fail(fake, http.StatusServiceUnavailable)
	for range 10 {
		expect(t, o.build("T", "", "1"), "v2 ")
	}
	if requests.Load() != 1 {
		t.Errorf("%d requests during the outage", requests.Load())
	}
	expect(t, o.build("T", "", `"a"`), "wait:")
}

func TestFilesAreRegisteredInTheirOrder(t *testing.T) {
	dir := t.TempDir()
	fake, conf := fakeRegistry(t,
		config.Schema{Type: "T", Subject: "s", File: write(t, dir, "1.avsc", `"int"`)},
		config.Schema{Type: "T", Subject: "s", File: write(t, dir, "2.avsc", `"long"`)})
	o := open(t, conf)
	expect(t, o.build("T", "", "1"), "wait:", "does not have", "2.avsc")
	expect(t, fmt.Sprint(o.set.CheckRegistry(t.Context())), "[the schema registry does not have", "1.avsc", "2.avsc")

	conf.Registry.Register = true
	o = open(t, conf)
	if faults := o.set.CheckRegistry(t.Context()); len(faults) > 0 || fake.SubjectExists("s") {
		t.Fatal("the check failed, or registered", faults)
	}
	expect(t, o.build("T", "", "5000000000"), "v2 ")
	// A known version needs no registry, though the other file has yet to be looked up.
	requests := fail(fake, http.StatusServiceUnavailable)
	if expect(t, o.build("T", "2", "1"), "v2 "); requests.Load() > 0 {
		t.Error("it asked the registry")
	}
	expect(t, o.build("T", "1", "1"), "wait:")
	fake.ClearInterceptors()
	expect(t, o.build("T", "1", "5000000000"), "dead:", "version 1")
	expect(t, o.build("T", "3", "1"), "dead:", "no schema of version 3")
}

func TestJSONSchemaFindsItsReferencesInTheRegistry(t *testing.T) {
	fake, conf := fakeRegistry(t, config.Schema{Type: "T", Subject: "s"})
	add(t, fake, "money", sr.Schema{Type: sr.TypeJSON, Schema: `{"minimum": 0}`})
	add(t, fake, "s", sr.Schema{Type: sr.TypeJSON, Schema: `{"items": {"$ref": "money.json"}}`,
		References: []sr.SchemaReference{{Name: "money.json", Subject: "money", Version: 1}}})
	o := open(t, conf)
	expect(t, o.build("T", "", "[1]"), "v1 \x00\x00\x00\x00\x02[1]")
	expect(t, o.build("T", "", "[-1]"), "dead:", "/0 fails minimum")
}

func TestAvroBytesNeedTheVersionThatWroteThem(t *testing.T) {
	fake, conf := fakeRegistry(t, config.Schema{Type: "T", Subject: "s", Payload: config.PayloadAvro})
	add(t, fake, "s", sr.Schema{Schema: `"int"`})
	add(t, fake, "s", sr.Schema{Schema: `"long"`})
	o := open(t, conf)
	expect(t, o.build("T", "", "\x02"), "dead:", "nothing says which did")
	expect(t, o.build("T", "1", "\x02"), "v1 \x00\x00\x00\x00\x01\x02")
}

func TestLoginOverTLSWithARotatedSecret(t *testing.T) {
	for header, username := range map[string]string{"Bearer new": "", "Basic " + base64.StdEncoding.EncodeToString([]byte("me:new")): "me"} {
		fake, dir := srfake.NewRegistry(srfake.WithAuth(header)), t.TempDir()
		add(t, fake, "s", sr.Schema{Schema: `"int"`})
		server := httptest.NewTLSServer(fake.Handler())
		t.Cleanup(server.Close)
		conf := config.Contracts{Schemas: []config.Schema{{Type: "T", Subject: "s"}}, Registry: config.Registry{URL: config.List{server.URL}, Username: username}}
		if secret := write(t, dir, "secret", "old"); username == "" {
			conf.Registry.TokenFile = secret
		} else {
			conf.Registry.PasswordFile = secret
		}
		expect(t, open(t, conf).build("T", "", "1"), "wait:", "certificate")

		conf.Registry.TLS.CAFile = write(t, dir, "ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
		o := open(t, conf)
		expect(t, o.build("T", "", "1"), "wait:", "refuses the login")
		write(t, dir, "secret", "new\r\n")
		expect(t, o.build("T", "", "1"), "v1 ")
	}
}

func TestMissingReferenceIsWaitedOut(t *testing.T) {
	fake, conf := fakeRegistry(t, config.Schema{Type: "T", Subject: "s"})
	add(t, fake, "money", sr.Schema{Type: sr.TypeJSON, Schema: `{"minimum": 0}`})
	add(t, fake, "s", sr.Schema{Type: sr.TypeJSON, Schema: `{"$ref": "money.json"}`,
		References: []sr.SchemaReference{{Name: "money.json", Subject: "money", Version: 1}}})
	add(t, fake, "s", sr.Schema{Type: sr.TypeJSON, Schema: `{}`})
	fake.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		gone := strings.Contains(r.URL.Path, "/money/")
		if gone {
			http.Error(w, `{"error_code": 40401, "message": "no such subject"}`, http.StatusNotFound)
		}
		return gone
	})
	o := open(t, conf)
	expect(t, o.build("T", "1", "1"), "wait:", `subject "money"`)
	fake.ClearInterceptors()
	expect(t, o.build("T", "1", "1"), "v1 ")
}

func TestOnlyTheFullReasonHasThePayloadsOwnNames(t *testing.T) {
	fake, conf := fakeRegistry(t, config.Schema{Type: "JSON", Subject: "json"}, config.Schema{Type: "Avro", Subject: "avro"})
	add(t, fake, "json", sr.Schema{Type: sr.TypeJSON, Schema: `{"additionalProperties": false, "properties": {"owed": {"additionalProperties": {"type": "integer"}}}}`})
	add(t, fake, "avro", sr.Schema{Schema: `{"type": "record", "name": "R", "fields": [{"name": "owed", "type": {"type": "map", "values": "int"}}]}`})
	o := open(t, conf)
	for _, eventType := range []string{"JSON", "Avro"} {
		for payload, masked := range map[string]string{
			`{"owed": {"secret": "x"}}`: "/owed/* ", `{"owed": {}, "secret": 1}`: "/* ", `{"secret": 1, "secret": 2}`: `member "*"`,
		} {
			expect(t, o.build(eventType, "", payload), "dead:", strings.Replace(masked, "*", "secret", 1))
			expect(t, o.mapping.Build(&o.env, &o.event).Error(), "its payload breaks", masked)
		}
	}
}
