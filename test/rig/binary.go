package rig

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
)

// PreviousCommit is the last released commit, which stores schema format 1.
const PreviousCommit = "5a974f02e68b41ddabc619ef1c0cd851645dffd2"

type buildOptions struct {
	race bool
	tag  string
}

// builds maps the options of a binary to its path. A failed build is absent,
// so that it fails every test that needs it.
var builds = struct {
	sync.Mutex
	paths map[buildOptions]string
}{paths: map[buildOptions]string{}}

// Binary returns the path of walpost, built once for this process, with the
// race detector if this process has it.
func Binary(t T) string {
	t.Helper()
	return build(t, buildOptions{race: Race})
}

// ReleaseBinary is Binary without the race detector, for measuring memory.
func ReleaseBinary(t T) string {
	t.Helper()
	return build(t, buildOptions{})
}

// BinaryWithTag is Binary built with "-tags tag". Pass it as Command.Binary.
func BinaryWithTag(t T, tag string) string {
	t.Helper()
	return build(t, buildOptions{race: Race, tag: tag})
}

// PreviousBinary returns the path of walpost at PreviousCommit, built from this
// repository's history without the race detector. Pass it as Command.Binary.
func PreviousBinary(t T) string {
	t.Helper()
	root := findModuleRoot(t)
	dir := Cached(t, "release-"+fingerprint(PreviousCommit, runtime.Version()), func(dir string) error {
		return buildCommit(root, PreviousCommit, dir)
	})
	return filepath.Join(dir, "walpost")
}

// buildCommit builds a commit of repository as outputDirectory/walpost, with the
// flags of a release, so that the benchmark compares equal builds.
func buildCommit(repository, commit, outputDirectory string) error {
	if _, err := runTool(exec.Command("git", "-C", repository, "cat-file", "-e", commit+"^{commit}")); err != nil {
		return fmt.Errorf("the Git history of %s lacks commit %s; use a full clone (git fetch --unshallow): %w", repository, commit, err)
	}
	source := filepath.Join(outputDirectory, "source")
	if err := os.MkdirAll(source, 0o755); err != nil {
		return err
	}
	defer os.RemoveAll(source)
	archive := filepath.Join(source, "source.tar")
	for _, cmd := range []*exec.Cmd{
		exec.Command("git", "-C", repository, "archive", "--output", archive, commit),
		exec.Command("tar", "-C", source, "-xf", archive),
		exec.Command("make", "-C", source, "build", "VERSION="+commit[:7], "BIN="+filepath.Join(outputDirectory, "walpost"), "GOFLAGS=-buildvcs=false"),
	} {
		if _, err := runTool(cmd); err != nil {
			return err
		}
	}
	return nil
}

func build(t T, options buildOptions) string {
	t.Helper()
	if path := os.Getenv("WALPOST_TEST_BIN"); path != "" {
		return path
	}
	builds.Lock()
	defer builds.Unlock()
	if path, ok := builds.paths[options]; ok {
		return path
	}
	root, race := findModuleRoot(t), strconv.FormatBool(options.race)

	// At a stable path, go build skips the link when nothing has changed.
	dir, unlock := lockCacheEntry(t, "build-"+fingerprint(root, race, options.tag))
	defer unlock()
	path := filepath.Join(dir, "walpost")
	cmd := exec.Command("go", "build", "-race="+race, "-o", path)
	if options.tag != "" {
		cmd.Args = append(cmd.Args, "-tags", options.tag)
	}
	cmd.Args = append(cmd.Args, "./cmd/walpost")
	cmd.Dir = root
	_, err := runTool(cmd)
	must(t, "build walpost", err)
	builds.paths[options] = path
	return path
}

func findModuleRoot(t T) string {
	t.Helper()
	goMod, err := runTool(exec.Command("go", "env", "GOMOD"))
	must(t, "find the module", err)
	return filepath.Dir(strings.TrimSpace(goMod))
}
