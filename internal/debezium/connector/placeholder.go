package connector

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/walpost/walpost/internal/config"
)

// setting is a key's value, with what is needed to write it down without its secrets.
type setting struct {
	text string
	// portable is text in walpost.yaml's syntax, with variables still as references.
	portable string
	// file is set when text is exactly that file's content.
	file string
	// indirect is set when portable holds nothing but references to variables.
	indirect bool
}

var (
	variable    = regexp.MustCompile(`\$\{[A-Za-z_][A-Za-z0-9_]*\}`)
	placeholder = regexp.MustCompile(`\$\{([^}:]*):(?:([^}]*?):)?([^}]*)\}`)
)

// literal escapes what walpost.yaml would take for a variable, such as ${routedByValue}.
func literal(text string) setting {
	return setting{text: text, portable: variable.ReplaceAllString(text, "$$$0")}
}

// providers resolves ${provider:[path:]key}.
type providers struct {
	// kinds maps an alias to "env", "file", "dir" or "secrets".
	kinds      map[string]string
	secretsDir string
}

var providerClasses = map[string]string{
	"EnvVarConfigProvider": "env", "FileConfigProvider": "file", "DirectoryConfigProvider": "dir",
	"KubernetesSecretConfigProvider": "secrets", "KubernetesConfigMapConfigProvider": "secrets",
}

// newProviders knows the usual aliases, and those that the worker declares.
func newProviders(worker map[string]string, secretsDir string) providers {
	p := providers{
		kinds: map[string]string{
			"env": "env", "file": "file", "dir": "dir", "directory": "dir", "secrets": "secrets", "configmaps": "secrets",
		},
		secretsDir: cmp.Or(secretsDir, DefaultSecretsDir),
	}
	for _, alias := range config.SplitList(worker["config.providers"]) {
		class := strings.TrimSpace(worker["config.providers."+alias+".class"])
		p.kinds[alias] = providerClasses[class[strings.LastIndex(class, ".")+1:]]
	}
	return p
}

func (p providers) resolve(text string) (setting, error) {
	s := setting{indirect: true}
	// plain is the text since the last reference. It is escaped in one piece, since a
	// variable's syntax can span two parts.
	plain := ""
	add := func(part setting) {
		s.text += part.text
		// walpost.yaml cannot have a reference just after a dollar sign, so that one becomes its value.
		if part.indirect && !strings.HasSuffix(plain, "$") {
			s.portable, plain = s.portable+literal(plain).portable+part.portable, ""
		} else {
			plain, s.indirect = plain+part.text, s.indirect && part.text == ""
		}
	}
	done := 0
	for _, at := range placeholder.FindAllStringIndex(text, -1) {
		match := placeholder.FindStringSubmatch(text[at[0]:at[1]])
		part, err := p.lookUp(match[1], match[2], match[3])
		if err != nil {
			return s, err
		}
		if match[0] == text {
			return part, nil
		}
		add(literal(text[done:at[0]]))
		add(part)
		done = at[1]
	}
	add(literal(text[done:]))
	s.portable += literal(plain).portable
	return s, nil
}

func (p providers) lookUp(alias, path, key string) (setting, error) {
	switch p.kinds[alias] {
	case "env":
		text, ok := os.LookupEnv(key)
		reference := "${" + key + "}"
		switch {
		case !ok:
			return setting{}, fmt.Errorf("the variable %s is not set", key)
		case variable.FindString(reference) != reference:
			return literal(text), nil
		}
		return setting{text: text, portable: reference, indirect: true}, nil
	case "file":
		return propertyOf(path, key)
	case "dir":
		return contentOf(path, key)
	case "secrets":
		return contentOf(filepath.Join(p.secretsDir, filepath.Base(path)), key)
	}
	// The alias is left out, since this may be a password that only looks like a placeholder.
	return setting{}, errors.New("its provider is none of env, file, dir and secrets")
}

func propertyOf(path, key string) (setting, error) {
	data, err := readText(path)
	if err != nil {
		return setting{}, err
	}
	keys, err := parseProperties(data)
	if err != nil {
		return setting{}, fmt.Errorf("%s: %w", path, err)
	}
	text, ok := keys[key]
	if !ok {
		return setting{}, fmt.Errorf("%s has no key %q", path, key)
	}
	return literal(text), nil
}

// contentOf reads a file of dir. Strimzi names certificates by a pattern, so name may be one.
func contentOf(dir, name string) (setting, error) {
	path := filepath.Join(dir, name)
	files, _ := filepath.Glob(path) // a bad pattern is tried as a name
	if len(files) == 0 {
		files = []string{path}
	}
	var all strings.Builder
	for _, file := range files {
		text, err := config.Secret("", file)
		if err != nil {
			return setting{}, errors.Unwrap(err)
		}
		all.WriteString(text)
	}
	s := literal(all.String())
	if len(files) == 1 {
		s.file = files[0]
	}
	return s, nil
}
