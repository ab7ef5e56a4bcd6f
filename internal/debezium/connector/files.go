package connector

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"strings"

	"github.com/magiconair/properties"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/fault"
)

// document is what one file holds. JSON and properties do not say whose keys they
// are, so they fill connector.
type document struct {
	connector, worker map[string]string
}

func readSource(src Source) (connector, worker map[string]string, err error) {
	doc, err := readFile(src.File)
	if err != nil {
		return nil, nil, err
	}
	if len(doc.connector) == 0 {
		return nil, nil, fault.New(fault.Usage, "%s holds no connector", src.File).
			Fix("give the connector's JSON, properties or KafkaConnector; a worker's file goes with --worker")
	}
	worker = map[string]string{}
	maps.Copy(worker, doc.worker)
	if src.Worker != "" {
		second, err := readFile(src.Worker)
		if err != nil {
			return nil, nil, err
		}
		if second.worker == nil {
			second.worker = second.connector
		}
		if len(second.worker) == 0 {
			return nil, nil, fault.New(fault.Usage, "%s holds no worker settings", src.Worker).Fix("give --worker the worker's properties or KafkaConnect")
		}
		maps.Copy(worker, second.worker)
	}
	return doc.connector, worker, nil
}

func readFile(path string) (document, error) {
	var doc document
	data, err := readText(path)
	if err == nil {
		doc, err = parse(data)
	}
	if err != nil {
		return doc, fault.New(fault.Usage, "read %s: %w", path, err).
			Fix("give Connect's REST JSON, a .properties file or Strimzi's YAML")
	}
	return doc, nil
}

func readText(path string) ([]byte, error) {
	data, err := config.ReadFile(path)
	if err != nil {
		return nil, err
	}
	data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	// The properties library continues only a line that ends in LF.
	return lineEnd.ReplaceAll(data, []byte("\n")), err
}

var (
	lineEnd        = regexp.MustCompile(`\r\n?`)
	kubernetesKind = regexp.MustCompile(`(?m)^kind:|"kind"\s*:\s*"KafkaConnect`)
	// jsonStart looks past a comment or a code fence, since any text would pass for properties.
	jsonStart = regexp.MustCompile("^(\\s*(#|/[/*]|```).*\n)*\\s*\\{")
)

// parse goes by content, since a config is often piped in or saved without an extension.
func parse(data []byte) (document, error) {
	var doc document
	var err error
	switch {
	case kubernetesKind.Match(data):
		return parseStrimzi(data)
	case jsonStart.Match(data):
		doc.connector, err = parseREST(data)
	default:
		doc.connector, err = parseProperties(data)
	}
	return doc, err
}

func parseProperties(data []byte) (map[string]string, error) {
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	parsed, err := loader.LoadBytes(data)
	if err != nil {
		return nil, err
	}
	return parsed.Map(), nil
}

func parseREST(data []byte) (map[string]string, error) {
	var members map[string]json.RawMessage
	if err := json.Unmarshal(data, &members); err != nil {
		// The decoder's message quotes the text, which may be part of a password.
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return nil, fmt.Errorf("line %d: invalid JSON; it may have no comment and no trailing comma", 1+bytes.Count(data[:syntax.Offset], []byte("\n")))
		}
		return nil, err
	}
	if wrapped, ok := members["config"]; ok {
		name := members["name"]
		members = nil
		if json.Unmarshal(wrapped, &members) != nil || members == nil {
			return nil, errors.New(`"config" must be an object`)
		}
		if name != nil {
			members["name"] = name
		}
	}
	keys := map[string]string{}
	for key, raw := range members {
		text := string(raw)
		switch {
		case text == "null":
			continue
		case strings.ContainsAny(text[:1], "{["):
			return nil, fmt.Errorf("%q must be a string, a number or a boolean", key)
		case text[0] == '"':
			if err := json.Unmarshal(raw, &text); err != nil {
				return nil, err
			}
		}
		keys[key] = text
	}
	return keys, nil
}
