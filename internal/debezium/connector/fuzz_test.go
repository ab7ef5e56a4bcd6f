package connector

import (
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/fault"
)

func FuzzFiles(f *testing.F) {
	for _, name := range []string{"wrapped.json", "connector.properties", "strimzi.yaml", "worker.properties"} {
		f.Add(sample(f, name))
	}
	f.Fuzz(func(t *testing.T, text string) {
		doc, err := parse([]byte(text))
		if err != nil {
			return
		}
		r := &reader{}
		c, err := r.read(r.merge(doc.connector, doc.worker, nil), func(text string) (setting, error) { return literal(text), nil })
		if err == nil {
			_, err = c.Portable().YAML()
		}
		if err != nil && fault.KindOf(err) != fault.Usage {
			t.Fatal(err)
		}
	})
}

func FuzzJAAS(f *testing.F) {
	f.Add(`pa"ss\;word`)
	f.Fuzz(func(t *testing.T, password string) {
		parseJAAS(password)
		quoted := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(password)
		if got := parseJAAS(`a.Module required password="` + quoted + `" username=u;`); got["password"] != password {
			t.Fatalf("got %q", got)
		}
	})
}

// FuzzPlaceholders checks that a value means the same after it has been through walpost.yaml.
func FuzzPlaceholders(f *testing.F) {
	for _, seed := range []string{"${env:V}", "a${env:V}${routedByValue}", "$${env:V}", "$$${V}", "${env:path:V}x", "${other:V}", "$1.${env:V}{V}"} {
		f.Add(seed)
	}
	f.Setenv("V", "x$")
	onlyVariables := providers{kinds: map[string]string{"env": "env"}}
	file := filepath.Join(f.TempDir(), "walpost.yaml")
	f.Fuzz(func(t *testing.T, text string) {
		s, err := onlyVariables.resolve(text)
		if err != nil || !utf8.ValidString(text) {
			return
		}
		printed, err := Portable{Config: config.Config{Debezium: map[string]string{"key": s.portable}}}.YAML()
		if err != nil {
			t.Fatal(err)
		}
		var got config.Config
		if err := got.Load(write(t, file, printed)); err != nil || got.Debezium["key"] != s.text {
			t.Fatalf("%q came back as %q (%v) from:\n%s", s.text, got.Debezium["key"], err, printed)
		}
	})
}

func FuzzPatterns(f *testing.F) {
	f.Add(`public\.outbox.*, x{1\,2},[a,b]`)
	f.Fuzz(func(t *testing.T, list string) {
		r := &reader{settings: settings{"table.include.list": literal(list)}, asked: map[string]bool{}}
		// A list that is lost without a word would capture every table.
		if filter := r.filter("table"); filter.Include == nil && len(r.mistakes) == 0 && len(config.SplitList(list)) > 0 {
			t.Fatal("the list is neither in force nor refused")
		}
	})
}
