package remedies

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"
)

// placedAvro accepts the payload {} of the standard outbox.
const placedAvro = `{"type": "record", "name": "Placed", "fields": []}`

// formatFileContract returns a config that validates events of type Placed against the file at path.
func formatFileContract(path string) string {
	return fmt.Sprintf("contracts: {schemas: [{type: Placed, file: %q}]}\n", path)
}

// formatRegistryContract returns a config with further keys of contracts.registry and of the entry of Placed.
func formatRegistryContract(url, registryKeys, entryKeys string) string {
	return fmt.Sprintf("contracts: {registry: {url: %q, %s}, schemas: [{type: Placed, subject: placed, %s}]}\n", url, registryKeys, entryKeys)
}

func TestContractConfigRemedies(t *testing.T) {
	useValidFile := func(s *scenario) { s.Config = formatFileContract(s.writeTempFile("placed.json", `{"type": "object"}`)) }
	runCases(t, []remedyCase{{
		name:    "malformed schema file",
		provoke: func(s *scenario) { s.Config = formatFileContract(s.writeTempFile("placed.json", `{"type": `)) },
		command: "run", cause: "the schema of", remedy: "correct the file or its entry in contracts.schemas",
		apply: useValidFile,
	}, {
		name:    "no type column",
		provoke: inSequence(useValidFile, withSQL(`ALTER TABLE outbox DROP headers; ALTER TABLE outbox RENAME event_type TO label`)),
		command: "run", cause: "has no type column", remedy: "name one in mapping.columns.type",
		apply: func(s *scenario) { s.Config += "mapping: {columns: {type: label}}" },
	}})
}

// TestRegistryRemedies gives each case a fake registry of its own, since most of these errors
// need a response that test/contracts cannot obtain from a real one.
func TestRegistryRemedies(t *testing.T) {
	registerPlaced := func(s *scenario) { s.registerSchema("placed", sr.Schema{Schema: placedAvro}) }
	configure := func(registryKeys, entryKeys string) func(*scenario) {
		return func(s *scenario) { s.Config = formatRegistryContract(s.getRegistry().URL(), registryKeys, entryKeys) }
	}
	configureFile := func(s *scenario) {
		configure("register: true", fmt.Sprintf("file: %q", s.writeTempFile("placed.avsc", placedAvro)))(s)
	}
	// respond answers each request whose method and path start with prefix.
	respond := func(prefix string, status int, body string) func(*scenario) {
		return func(s *scenario) {
			s.getRegistry().Intercept(func(w http.ResponseWriter, r *http.Request) bool {
				if !strings.HasPrefix(r.Method+" "+r.URL.Path, prefix) {
					return false
				}
				w.WriteHeader(status)
				_, _ = w.Write([]byte(body))
				return true
			})
		}
	}
	restoreRegistry := func(s *scenario) { s.getRegistry().ClearInterceptors() }
	// An event that waits for the registry must be delivered without a restart.
	insertWaitingEvent := func(s *scenario) {
		s.relay = s.Launch()
		s.relay.WaitLog(`"streaming"`)
		s.insertExpected("a1")
	}
	var tlsServer *httptest.Server
	runCases(t, []remedyCase{{
		name:    "payload: avro with a JSON column",
		provoke: inSequence(registerPlaced, configure("", "payload: avro")),
		command: "run", cause: "holds JSON", remedy: "or remove payload from the entry",
		apply: configure("", ""),
	}, {
		name: "payload: avro without a schema version",
		provoke: inSequence(registerPlaced, configure("", "payload: avro"),
			withSQL(`ALTER TABLE outbox DROP headers, DROP payload, ADD payload bytea DEFAULT ''`)),
		command: "run", cause: "which schema wrote the bytes", remedy: "give the entry a version or a file",
		apply: configure("", "payload: avro, version: 1"),
	}, {
		name:    "unknown subject",
		provoke: inSequence(configure("", ""), insertWaitingEvent),
		command: relayReadyz, cause: "the schema registry does not have", remedy: "register it, or give it a file",
		apply: registerPlaced,
	}, {
		name: "CA file without a certificate",
		provoke: func(s *scenario) {
			registerPlaced(s)
			tlsServer = httptest.NewTLSServer(s.getRegistry().Handler())
			s.t.Cleanup(tlsServer.Close)
			s.Config = formatRegistryContract(tlsServer.URL, fmt.Sprintf("tls: {ca_file: %q}", s.writeTempFile("ca.pem", "text")), "")
		},
		command: "check", cause: "contracts.registry.tls", remedy: "at readable PEM files",
		apply: func(s *scenario) {
			certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: tlsServer.Certificate().Raw})
			s.Config = formatRegistryContract(tlsServer.URL, fmt.Sprintf("tls: {ca_file: %q}", s.writeTempFile("ca.pem", string(certificate))), "")
		},
	}, {
		name: "wrong password",
		provoke: inSequence(registerPlaced, configure("username: relay, password: wrong", ""), func(s *scenario) {
			s.getRegistry().Intercept(func(w http.ResponseWriter, r *http.Request) bool {
				_, password, _ := r.BasicAuth()
				if password != "correct" {
					w.WriteHeader(http.StatusUnauthorized)
				}
				return password != "correct"
			})
		}),
		command: "check", cause: "refuses the login", remedy: "correct the login in contracts.registry",
		apply: configure("username: relay, password: correct", ""),
	}, {
		name:    "subject in read-only mode",
		provoke: inSequence(configureFile, respond("POST /subjects/placed/versions", 422, `{"error_code": 42205, "message": "read-only mode"}`), insertWaitingEvent),
		command: relayReadyz, cause: "read-only mode", remedy: "the subject's mode in the registry",
		apply: restoreRegistry,
	}, {
		name:    "server error",
		provoke: inSequence(registerPlaced, configure("", ""), respond("GET", 500, ""), insertWaitingEvent),
		command: relayReadyz, cause: "answers HTTP 500", remedy: "see the registry's log",
		apply: restoreRegistry,
	}, {
		name: "schema that does not compile",
		provoke: inSequence(configure("", ""), func(s *scenario) {
			s.getRegistry().SeedSchema("placed", 1, 100, sr.Schema{Schema: `{"type": "record", "name": "Placed", "fields": [{"name": "n", "type": "Unknown"}]}`})
		}, insertWaitingEvent),
		command: relayReadyz, cause: "cannot be used", remedy: "register a corrected version",
		apply: registerPlaced,
	}, {
		name: "deleted reference",
		provoke: inSequence(configure("", ""), func(s *scenario) { s.registerWithReferences(1) },
			respond("GET /subjects/part0", 404, `{"error_code": 40401}`), insertWaitingEvent),
		command: relayReadyz, cause: "which the schema registry does not have", remedy: "restore it in the registry",
		apply: restoreRegistry,
	}, {
		name:    "too many references",
		provoke: inSequence(configure("", ""), func(s *scenario) { s.registerWithReferences(101) }),
		command: "check", cause: "a schema refers to more than", remedy: "register a version that has fewer references",
		apply: func(s *scenario) { s.registerWithReferences(2) },
	}, {
		name: "write rule",
		provoke: inSequence(registerPlaced, configure("", ""), respond("GET /subjects/placed/versions/latest", 200,
			fmt.Sprintf(`{"subject": "placed", "version": 2, "id": 2, "schema": %q,
				"ruleSet": {"domainRules": [{"name": "encrypt", "type": "ENCRYPT", "mode": "WRITEREAD"}]}}`, placedAvro))),
		command: "check", cause: "has write rule", remedy: "use a version without an enabled write rule",
		apply: configure("", "version: 1"),
	}})
}

// getRegistry returns the case's fake schema registry, which it starts on first use.
func (s *scenario) getRegistry() *srfake.Registry {
	if s.registry == nil {
		s.registry = srfake.New()
		s.t.Cleanup(s.registry.Close)
	}
	return s.registry
}

func (s *scenario) registerSchema(subject string, schema sr.Schema) {
	s.t.Helper()
	_, _, err := s.getRegistry().RegisterSchema(subject, schema)
	s.requireNoError(err)
}

// registerWithReferences registers a version of subject placed that refers to part0, part1 and so on.
func (s *scenario) registerWithReferences(referenceCount int) {
	s.t.Helper()
	schema := sr.Schema{Schema: fmt.Sprintf(`{"type": "record", "name": "Placed", "doc": "%d references", "fields": []}`, referenceCount)}
	for index := range referenceCount {
		name := fmt.Sprint("part", index)
		s.registerSchema(name, sr.Schema{Schema: fmt.Sprintf(`{"type": "record", "name": %q, "fields": []}`, name)})
		schema.References = append(schema.References, sr.SchemaReference{Name: name, Subject: name, Version: 1})
	}
	s.registerSchema("placed", schema)
}
