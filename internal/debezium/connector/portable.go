package connector

import (
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/walpost/walpost/internal/config"
)

// Portable is a connector as it is written to walpost.yaml: every string is in that
// file's syntax, and no secret is in it.
type Portable struct {
	// Config holds no defaults. Its Debezium section is for FromKeys.
	Config config.Config
	// Needs says, for each variable that now stands for a secret, what to set it to.
	Needs []string
}

// Portable returns the connector for printing.
func (c *Connector) Portable() Portable {
	w := writer{reader: &reader{settings: c.settings, asked: map[string]bool{}}, portable: true}
	p := Portable{Config: config.Config{Debezium: map[string]string{}}}
	w.apply(&p.Config)
	p.Needs = w.needs
	for key, s := range c.settings {
		if ruleFor(key).verdict == honoured && key != "connector.class" {
			p.Config.Debezium[key] = s.portable
		}
	}
	return p
}

// YAML returns the text of walpost.yaml.
func (p Portable) YAML() (string, error) {
	var text strings.Builder
	text.WriteString("# Converted from a Debezium connector. The debezium section picks the tables and shapes the records.\n")
	for _, need := range p.Needs {
		text.WriteString("# Before running, " + need + ".\n")
	}
	settings, err := yaml.Dump(p.Config, yaml.WithV3Defaults(), yaml.WithIndent(2), yaml.WithLineWidth(-1))
	text.Write(settings)
	return text.String(), err
}
