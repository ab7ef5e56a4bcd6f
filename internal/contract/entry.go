package contract

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/record"
)

// Versions that only the registry can turn into a number.
const (
	latest = -1 // as sr writes it
	ofFile = -2 // the one under which an entry's file is registered
)

// entry is one item of contracts.schemas, with the contracts that it has led to.
type entry struct {
	config.Schema
	registry *registry
	// version applies to rows that declare none.
	version int
	// file is empty if the schema is the registry's.
	file      sr.Schema
	fileCodec codec
	// previous is the file listed before this one under the same subject, or nil.
	previous *entry

	// mu is never held over a request: two goroutines may then fetch the same
	// schema, but a dead letter's retry never holds up the stream.
	mu sync.Mutex
	// known grows only by versions that the registry has.
	known      map[int]*contract
	latestTime time.Time
}

// contract is one version of one schema. It is never modified.
type contract struct {
	codec
	name    string
	id      int
	version int
	label   []byte
	// prefix is the wire format's header, or nil without a registry.
	prefix []byte
}

func loadEntry(conf config.Schema, registry *registry) (*entry, error) {
	e := &entry{Schema: conf, registry: registry, version: conf.Version, known: map[int]*contract{}}
	if conf.File == "" {
		if e.version == 0 {
			e.version = latest
		}
		return e, nil
	}
	text, err := readSchemaFile(conf.File)
	if err != nil {
		return nil, err
	}
	e.file = sr.Schema{Schema: text, Type: typeOfFile(conf)}
	source := schemaSource{Schema: e.file}
	if conf.Subject == "" {
		source.path = conf.File
	}
	if e.fileCodec, err = compile(source, conf.Payload); err != nil {
		return nil, fmt.Errorf("%s: %w", conf.File, err)
	}
	if conf.Subject != "" {
		e.version = ofFile
		return e, nil
	}
	e.version = max(conf.Version, 1)
	e.known[e.version] = &contract{codec: e.fileCodec, name: conf.File, version: e.version, label: []byte(strconv.Itoa(e.version))}
	return e, nil
}

func typeOfFile(conf config.Schema) sr.SchemaType {
	switch conf.Extension() {
	case ".avsc":
		return sr.TypeAvro
	case ".proto":
		return sr.TypeProtobuf
	}
	return sr.TypeJSON
}

func (e *entry) cached(version int) *contract {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.known[version]
}

// resolve returns a version's contract, from the cache if it can. Errors are record.Postponed.
func (e *entry) resolve(version int) (*contract, error) {
	e.mu.Lock()
	c, latestTime := e.known[version], e.latestTime
	e.mu.Unlock()
	if c == nil {
		return e.fetch(version)
	}
	// A numbered version never changes. A stale latest one still serves while the registry is down.
	if version == latest && e.registry.refreshDue(latestTime) {
		if fresh, err := e.fetch(latest); err == nil || errors.Is(err, errWriteRule) {
			return fresh, err
		}
		e.registry.pauseRefreshes()
	}
	return c, nil
}

// fetch asks the registry, and caches its answer. Errors are record.Postponed.
func (e *entry) fetch(version int) (*contract, error) {
	// Build has no context; the client's timeout bounds each request.
	c, err := e.ask(context.Background(), version)
	e.mu.Lock()
	defer e.mu.Unlock()
	if errors.Is(err, errWriteRule) {
		// The previous latest version would bypass the new rule, which may be encryption.
		delete(e.known, version)
	}
	if err != nil {
		return nil, record.Postponed{Err: err}
	}
	e.known[version] = c
	if version == latest {
		e.latestTime = time.Now()
	}
	return c, nil
}

// ask returns the cached contract itself if the registry still has the same.
func (e *entry) ask(ctx context.Context, version int) (*contract, error) {
	client, err := e.registry.client()
	if err != nil {
		return nil, err
	}
	if version == ofFile {
		found, err := e.locate(ctx, client)
		if err != nil {
			return nil, err
		}
		if err := found.checkRules(e.Subject); err != nil {
			return nil, err
		}
		return e.framed(e.fileCodec, found), nil
	}
	found, err := fetchVersion(ctx, client, e.Subject, version)
	if err != nil {
		return nil, explain(err, describe(e.Subject, version))
	}
	if err := found.checkRules(e.Subject); err != nil {
		return nil, err
	}
	if cached := e.cached(version); cached != nil && cached.id == found.ID && cached.version == found.Version {
		return cached, nil
	}
	source := schemaSource{Schema: found.Schema}
	if err := source.addReferences(ctx, client, e.Subject, found, map[string]bool{}); err != nil {
		return nil, err
	}
	codec, err := compile(source, e.Payload)
	if err != nil {
		return nil, fault.New(fault.Setup, "%s cannot be used: %w", describe(e.Subject, found.Version), err).
			Fix("register a corrected version, or change the entry of %q in contracts.schemas", e.Type)
	}
	return e.framed(codec, found), nil
}

func (e *entry) framed(codec codec, found registeredSchema) *contract {
	var index []int
	if e.Payload == config.PayloadProtobuf {
		if index = e.MessageIndex; len(index) == 0 {
			index = []int{0}
		}
	}
	prefix, _ := new(sr.ConfluentHeader).AppendEncode(nil, found.ID, index) // never fails
	return &contract{codec: codec, name: fmt.Sprintf("subject %q", e.Subject), id: found.ID,
		version: found.Version, label: []byte(strconv.Itoa(found.Version)), prefix: prefix}
}

func describe(subject string, version int) string {
	if version < 0 {
		return fmt.Sprintf("subject %q", subject)
	}
	return fmt.Sprintf("version %d of subject %q", version, subject)
}
