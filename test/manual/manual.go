// Package manual reads the examples out of the manual, so that tests run what users copy.
package manual

import (
	"os"
	"strings"
	"testing"
)

// Page is the text of a page.
type Page struct {
	t    *testing.T
	text string
}

// Open reads a page by its path from the test's folder.
func Open(t *testing.T, path string) Page {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return Page{t, strings.ReplaceAll(string(text), "\r\n", "\n")}
}

// Blocks returns every fenced block in a language.
func (p Page) Blocks(language string) (blocks []string) {
	for _, rest := range strings.Split(p.text, "\n```"+language+"\n")[1:] {
		block, _, _ := strings.Cut(rest, "\n```")
		blocks = append(blocks, block)
	}
	return blocks
}

// Block returns the only block in a language between a heading and the next one.
func (p Page) Block(heading, language string) string {
	p.t.Helper()
	_, p.text, _ = strings.Cut(p.text, "## "+heading+"\n")
	p.text, _, _ = strings.Cut(p.text, "\n##")
	blocks := p.Blocks(language)
	if len(blocks) != 1 {
		p.t.Fatalf("section %q has %d %s blocks, want 1", heading, len(blocks), language)
	}
	return blocks[0]
}
