package rig

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// Cached returns a folder of the cache, which fill has populated exactly once
// among all processes. A fill that fails or is killed is started afresh.
func Cached(t T, name string, fill func(dir string) error) string {
	t.Helper()
	dir, unlock := lockCacheEntry(t, name)
	defer unlock()
	// Installs hold their own path, so they cannot be built aside and renamed.
	marker := filepath.Join(dir, ".complete")
	if _, err := os.Stat(marker); err == nil {
		return dir
	}
	must(t, "clear the cache of "+name, os.RemoveAll(dir))
	must(t, "prepare "+name, fill(dir))
	writeFile(t, marker, "")
	return dir
}

// condaForge installs packages into the cache, once, and returns their prefix.
func condaForge(t T, name string, packages ...string) string {
	t.Helper()
	return Cached(t, name, func(dir string) error {
		if _, err := exec.LookPath("micromamba"); err != nil {
			return fmt.Errorf("the tests need %s: install that, or put micromamba on PATH so that it can be fetched", strings.Join(packages, " and "))
		}
		t.Logf("installing %s into %s", name, dir)
		_, err := runTool(exec.Command("micromamba", append([]string{
			"create", "--yes", "--quiet", "--prefix", dir, "--override-channels", "--channel", "conda-forge",
		}, packages...)...))
		return err
	})
}

func lockCacheEntry(t T, name string) (path string, unlock func()) {
	t.Helper()
	root, err := cacheRoot()
	must(t, "find the cache folder (set WALPOST_TEST_CACHE)", err)
	must(t, "create the cache folder", os.MkdirAll(root, 0o755))
	path = filepath.Join(root, name)
	lock, err := os.Create(path + ".lock")
	must(t, "lock the cache", err)
	must(t, "lock the cache", syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))
	return path, func() { _ = lock.Close() }
}

func cacheRoot() (string, error) {
	if dir := os.Getenv("WALPOST_TEST_CACHE"); dir != "" {
		return filepath.Abs(dir)
	}
	if os.Geteuid() == 0 {
		// Postgres refuses to run as root, and no other user can enter root's home.
		return "/var/cache/walpost-test", nil
	}
	dir, err := os.UserCacheDir()
	return filepath.Join(dir, "walpost-test"), err
}

// fingerprint names a cache entry after everything that decides its content.
func fingerprint(inputs ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(inputs, "\x00")))
	return hex.EncodeToString(sum[:6])
}
