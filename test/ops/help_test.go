package ops

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

func TestEveryHelpHasAnExample(t *testing.T) {
	t.Parallel()
	for paths := [][]string{nil}; len(paths) > 0; paths = paths[1:] {
		help := rig.MustRun(t, slices.Concat(paths[0], []string{"--help"})...)
		_, examples, _ := strings.Cut(help, "\nExamples:\n")
		examples, _, _ = strings.Cut(examples, "\nFlags:")
		shop.Mentions(t, examples, strings.Join(append([]string{"walpost"}, paths[0]...), " "))
		_, commands, _ := strings.Cut(help, "\nAvailable Commands:\n")
		commands, _, _ = strings.Cut(commands, "\n\n")
		for _, name := range captures(commands, `^  (\S+)`) {
			paths = append(paths, slices.Concat(paths[0], []string{name}))
		}
	}
}

func TestBashCompletesCommandsAndFlags(t *testing.T) {
	t.Parallel()
	// The function stands in for the one that the bash-completion package provides.
	const script = `
		_get_comp_words_by_ref() { words=("${COMP_WORDS[@]}") cword=$COMP_CWORD cur=${words[cword]} prev=${words[cword-1]}; }
		source <(walpost completion bash)
		COMP_WORDS=(walpost "$@") COMP_CWORD=$#
		__start_walpost 2>/dev/null
		echo "${COMPREPLY[@]}"`
	for typed, want := range map[string]string{"sta": "status", "status --wa": "--watch", "dead-letters ret": "retry"} {
		bash := exec.Command("bash", append([]string{"-c", script, "bash"}, strings.Fields(typed)...)...)
		bash.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0", "PATH="+filepath.Dir(rig.Binary(t))+":"+os.Getenv("PATH"))
		if got, err := bash.CombinedOutput(); err != nil || strings.TrimSpace(string(got)) != want {
			t.Errorf("%q completes to %q, %v; want %q", typed, got, err, want)
		}
	}
	for _, shell := range []string{"zsh", "fish"} {
		shop.Mentions(t, rig.MustRun(t, "completion", shell), "__complete")
	}
}
