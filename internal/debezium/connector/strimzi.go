package connector

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/walpost/walpost/internal/config"
)

// resource is a Kubernetes object. Its spec is decoded once its kind is known.
type resource struct {
	Kind     string
	Metadata struct {
		Name   string
		Labels map[string]string
	}
	Spec  yaml.Node
	Items []resource
}

// strimziSpec has the fields of a KafkaConnector and of a KafkaConnect.
type strimziSpec struct {
	Class            string
	Config           map[string]*string
	BootstrapServers string `yaml:"bootstrapServers"`
	TLS              *struct {
		Trusted []secretRef `yaml:"trustedCertificates"`
	}
	Authentication struct {
		Type, Username string
		Password       secretRef `yaml:"passwordSecret"`
		Identity       secretRef `yaml:"certificateAndKey"`
	}
}

// secretRef names a secret, and in its other fields the entries to take from it.
type secretRef struct {
	Name                                string `yaml:"secretName"`
	Certificate, Pattern, Key, Password string
}

func (s secretRef) placeholder(entry string) string { return "${secrets:" + s.Name + ":" + entry + "}" }

func parseStrimzi(data []byte) (document, error) {
	byKind := map[string][]resource{}
	for documents := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var r resource
		if err := documents.Decode(&r); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return document{}, config.WithoutValues(err)
		}
		for _, item := range append(r.Items, r) {
			byKind[item.Kind] = append(byKind[item.Kind], item)
		}
	}
	var doc document
	var names []string
	cluster := ""
	for _, r := range byKind["KafkaConnector"] {
		spec, keys, err := r.decode()
		if err != nil {
			return doc, err
		}
		// Sinks and other sources often share the file.
		if spec.Class == postgresConnector || len(byKind["KafkaConnector"]) == 1 {
			keys["name"], keys["connector.class"] = r.Metadata.Name, spec.Class
			doc.connector, cluster, names = keys, r.Metadata.Labels["strimzi.io/cluster"], append(names, r.Metadata.Name)
		}
	}
	if len(names) > 1 {
		return doc, fmt.Errorf("it holds the connectors %s; put each in a file of its own", strings.Join(names, ", "))
	}
	for _, r := range byKind["KafkaConnect"] {
		if len(byKind["KafkaConnect"]) > 1 && r.Metadata.Name != cluster {
			continue
		}
		spec, keys, err := r.decode()
		if err != nil {
			return doc, err
		}
		maps.Copy(keys, spec.security())
		doc.worker = keys
	}
	return doc, nil
}

func (r resource) decode() (strimziSpec, map[string]string, error) {
	var spec strimziSpec
	if err := r.Spec.Decode(&spec); err != nil {
		return spec, nil, config.WithoutValues(err)
	}
	keys := map[string]string{}
	for key, value := range spec.Config {
		if value != nil {
			keys[key] = *value
		}
	}
	return spec, keys, nil
}

// security returns the worker keys that the operator derives from a KafkaConnect.
func (s strimziSpec) security() map[string]string {
	keys := map[string]string{"bootstrap.servers": s.BootstrapServers}
	protocol := "PLAINTEXT"
	if s.TLS != nil {
		protocol = "SSL"
		for _, ref := range s.TLS.Trusted {
			keys["ssl.truststore.certificates"] += ref.placeholder(ref.Certificate + ref.Pattern)
		}
	}
	switch auth := s.Authentication; auth.Type {
	case "":
	case "tls":
		keys["ssl.keystore.certificate.chain"] = auth.Identity.placeholder(auth.Identity.Certificate)
		keys["ssl.keystore.key"] = auth.Identity.placeholder(auth.Identity.Key)
	case "plain", "scram-sha-256", "scram-sha-512":
		keys["sasl.jaas.config"] = fmt.Sprintf("LoginModule required username=%q password=%q;",
			auth.Username, auth.Password.placeholder(auth.Password.Password))
		fallthrough
	default:
		protocol, keys["sasl.mechanism"] = "SASL_"+protocol, auth.Type
	}
	keys["security.protocol"] = protocol
	return keys
}
