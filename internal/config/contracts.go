package config

import (
	"mime"
	"net/url"
	"path/filepath"
	"strings"
	"time"
)

// Contracts validates and encodes payloads by event type. Its zero value is off.
type Contracts struct {
	Schemas []Schema `yaml:"schemas,omitempty"`
	// Unlisted says what becomes of an event whose type has no schema; empty is UnlistedReject.
	Unlisted Word     `yaml:"unlisted,omitempty"`
	Registry Registry `yaml:"registry,omitempty"`
}

// What becomes of an event whose type has no schema.
const (
	UnlistedReject Word = "reject"
	UnlistedPass   Word = "pass"
)

// Schema is the contract of one event type. With only a file it validates; with a
// subject, the value also gets the registry's wire format.
type Schema struct {
	Type    string `yaml:"type"`
	File    string `yaml:"file,omitempty"`
	Subject string `yaml:"subject,omitempty"`
	// Version is, with a subject and no file, the registry's version, else a label
	// of the file. 0 is the subject's latest version, or for a file alone 1.
	Version int `yaml:"version,omitempty"`
	// Payload is how the application wrote the payload; empty is PayloadJSON.
	Payload Word `yaml:"payload,omitempty"`
	// MessageIndex locates a Protobuf message in its file; empty is the first message.
	MessageIndex []int `yaml:"message_index,omitempty"`
}

// Extension returns the file's, in lower case. It tells the schema's language.
func (s Schema) Extension() string { return strings.ToLower(filepath.Ext(s.File)) }

// Payload formats.
const (
	PayloadJSON     Word = "json"
	PayloadAvro     Word = "avro"
	PayloadProtobuf Word = "protobuf"
)

// Registry locates a Confluent-compatible schema registry.
type Registry struct {
	// URL lists the addresses of one registry, which are tried in order.
	URL          List   `yaml:"url,omitempty"`
	Username     string `yaml:"username,omitempty"`
	Password     string `yaml:"password,omitempty"`
	PasswordFile string `yaml:"password_file,omitempty"`
	TokenFile    string `yaml:"token_file,omitempty"`
	TLS          TLS    `yaml:"tls,omitempty"`
	// Register lets the relay register a file that its subject lacks.
	Register bool `yaml:"register,omitempty"`
	// Timeout bounds each request; 0 is 5s.
	Timeout time.Duration `yaml:"timeout,omitempty"`
	// Refresh is how long a subject's latest version is taken to be the latest; 0 is 1m.
	Refresh time.Duration `yaml:"refresh,omitempty"`
}

// CloudEvents adds binary-mode headers. It is off while Source is empty.
type CloudEvents struct {
	Source string `yaml:"source,omitempty"`
	// ContentType is by default application/json, or for bytea application/octet-stream.
	ContentType string `yaml:"content_type,omitempty"`
}

func (c *Config) validateContracts(m *mistakes) {
	c.Contracts.validate(m)
	c.Mapping.CloudEvents.validate(m)
	for _, table := range c.Tables {
		if table.Mapping != nil {
			table.Mapping.CloudEvents.validate(m)
		}
	}
}

func (c CloudEvents) validate(m *mistakes) {
	_, err := url.Parse(c.Source)
	m.unless(err == nil, "mapping.cloudevents.source must be a URI reference, such as /shop/orders")
	if c.ContentType != "" {
		_, _, err = mime.ParseMediaType(c.ContentType)
		m.unless(err == nil, "mapping.cloudevents.content_type must be a media type, such as application/xml")
		m.unless(c.Source != "", "mapping.cloudevents needs a source, such as /shop/orders")
	}
}

func (c *Contracts) validate(m *mistakes) {
	hasRegistry := len(c.Registry.URL) > 0
	m.unless(len(c.Schemas) > 0 || !hasRegistry && c.Unlisted == "", "contracts.schemas is empty; give each event type a file or a subject")
	if c.Unlisted != "" {
		m.oneOf("contracts.unlisted", c.Unlisted, UnlistedReject, UnlistedPass)
	}
	type identity struct {
		eventType string
		version   int
	}
	seen := map[identity]bool{}
	for _, s := range c.Schemas {
		s.validate(m)
		m.unless(s.Subject == "" || hasRegistry, "contracts.schemas: %q has a subject, which needs contracts.registry.url", s.Type)
		id := identity{s.Type, s.Version}
		if s.Subject == "" {
			id.version = max(s.Version, 1)
		}
		// The registry knows the version of a file under a subject.
		m.unless(!seen[id] || s.Subject != "" && s.File != "", "contracts.schemas: %q is listed twice; give each entry its own version", s.Type)
		seen[id] = true
	}
	c.Registry.validate(m)
}

func (s Schema) validate(m *mistakes) {
	const entry = "contracts.schemas: %q "
	m.unless(s.Type != "", "contracts.schemas: an entry has no type")
	m.unless(s.File != "" || s.Subject != "", entry+"needs a file, a subject or both", s.Type)
	m.unless(s.Version >= 0, entry+"has a negative version", s.Type)
	m.unless(s.Version == 0 || s.File == "" || s.Subject == "", entry+"has a file and a subject, so the registry gives its version; remove version", s.Type)
	if s.Payload != "" {
		m.oneOf("contracts.schemas.payload", s.Payload, PayloadJSON, PayloadAvro, PayloadProtobuf)
	}
	extension := s.Extension()
	m.unless(s.File == "" || s.Subject != "" || extension != ".avsc" && extension != ".proto",
		entry+"needs a subject: without a registry, a file must be a JSON Schema", s.Type)
	m.unless(len(s.MessageIndex) == 0 || s.Payload == PayloadProtobuf, entry+"has a message_index, which needs payload: protobuf", s.Type)
	for _, index := range s.MessageIndex {
		m.unless(index >= 0, entry+"has a negative message_index", s.Type)
	}
}

func (r *Registry) validate(m *mistakes) {
	for _, text := range r.URL {
		// Neither message quotes the URL, which may hold a password.
		u, err := url.Parse(text)
		m.unless(err == nil && u.Host != "" && (u.Scheme == "http" || u.Scheme == "https"), "contracts.registry.url must be an http:// or https:// URL")
		m.unless(err != nil || u.User == nil && u.RawQuery == "", "contracts.registry.url must hold no login or query; use username and password_file")
	}
	m.unless(r.Username+r.Password+r.PasswordFile == "" || r.Username != "" && (r.Password == "") != (r.PasswordFile == ""),
		"contracts.registry needs a username, and either password or password_file")
	m.unless(r.Username == "" || r.TokenFile == "", "give contracts.registry.username or token_file, not both")
	m.unless((r.TLS.CertFile == "") == (r.TLS.KeyFile == ""), "contracts.registry.tls needs cert_file and key_file together")
	m.unless(r.Timeout >= 0 && r.Timeout <= time.Minute, "contracts.registry.timeout must be between 0s and 1m")
	m.unless(r.Refresh >= 0, "contracts.registry.refresh must not be negative")
}
