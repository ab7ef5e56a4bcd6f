package chaos

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// buildMutant builds walpost with one piece of one file replaced. The change exists
// only in an overlay, so the product needs no switch that breaks it.
func buildMutant(t *testing.T, file, sound, broken string) string {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatalf("mutate %s: %v", file, err)
		}
	}
	root, err := filepath.Abs("../..")
	must(err)
	original := filepath.Join(root, file)
	source, err := os.ReadFile(original)
	must(err)
	if n := strings.Count(string(source), sound); n != 1 {
		t.Fatalf("the mutation no longer applies: %s has %q %d times, want once", file, sound, n)
	}

	dir := t.TempDir()
	mutated, overlay, binary := filepath.Join(dir, "mutated.go"), filepath.Join(dir, "overlay.json"), filepath.Join(dir, "walpost-mutant")
	must(os.WriteFile(mutated, []byte(strings.Replace(string(source), sound, broken, 1)), 0o600))
	replacements, err := json.Marshal(struct{ Replace map[string]string }{map[string]string{original: mutated}})
	must(err)
	must(os.WriteFile(overlay, replacements, 0o600))

	build := exec.CommandContext(t.Context(), "go", "build", "-overlay", overlay, "-o", binary, "./cmd/walpost")
	build.Dir = root
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("build the mutant: %v\n%s", err, output)
	}
	return binary
}
