//go:build packages

// Package packages tests what `make dist` built, and the other way to install.
package packages

import (
	"debug/buildinfo"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/walpost/walpost/test/manual"
	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

const repo, dist = "../../..", repo + "/dist"

var kafka *rig.Kafka

func TestMain(m *testing.M) {
	rig.Main(func(p *rig.Program) int {
		kafka = rig.StartKafka(p, rig.KafkaOptions{})
		return m.Run()
	})
}

func run(t *testing.T, dir string, args ...string) string {
	t.Helper()
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", args, err, output)
	}
	return string(output)
}

func built(t *testing.T, pattern string) []string {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join(dist, pattern))
	if len(paths) == 0 {
		t.Fatalf("dist has no %s", pattern)
	}
	return paths
}

func TestArchivesHoldBinariesWithoutCgoForTheirPlatform(t *testing.T) {
	if sums := run(t, dist, "sha256sum", "--check", "SHA256SUMS"); strings.Count(sums, ": OK") != len(built(t, "walpost*")) {
		t.Errorf("some files have no checksum:\n%s", sums)
	}
	for _, archive := range built(t, "*.tar.gz") {
		dir := t.TempDir()
		run(t, ".", "tar", "-xzf", archive, "-C", dir, "walpost")
		info, err := buildinfo.ReadFile(filepath.Join(dir, "walpost"))
		if err != nil {
			t.Fatal(err)
		}
		platform := regexp.MustCompile(`_([a-z]+)_([a-z0-9]+)\.tar\.gz$`).FindStringSubmatch(archive)
		shop.Mentions(t, info.String(), "CGO_ENABLED=0", "GOOS="+platform[1], "GOARCH="+platform[2])
	}
}

func TestInstalledDebRelaysAnEvent(t *testing.T) {
	s := shop.Open(t, kafka)
	if _, err := os.Stat("/etc/walpost"); err == nil {
		t.Fatal("walpost is installed on this machine, and this test would remove it")
	}
	run(t, ".", "dpkg", "--install", built(t, "*_"+runtime.GOARCH+".deb")[0])
	t.Cleanup(func() { run(t, ".", "dpkg", "--purge", "walpost") })
	const unit = "/usr/lib/systemd/system/walpost.service"
	shop.Mentions(t, run(t, ".", "dpkg", "--listfiles", "walpost"), unit, "completions/walpost", "_walpost", "walpost.fish", "runbook.md")
	shop.Mentions(t, run(t, ".", "stat", "--format=%a %U", "/etc/walpost/walpost.env"), "600 root")
	run(t, ".", "systemd-analyze", "verify", "--man=false", unit)
	exposure := run(t, ".", "systemd-analyze", "security", "--offline=true", "--threshold=20", unit)
	t.Log(exposure[strings.LastIndex(exposure, "Overall"):])

	// The unit's own command line, as a user without privileges, and with the variables
	// that walpost.env would hold.
	const nobody = 65534
	args := strings.Fields(regexp.MustCompile(`ExecStart=(.*)`).FindStringSubmatch(run(t, ".", "cat", unit))[1])
	service := exec.Command(args[0], args[1:]...)
	service.Dir, service.Stderr = "/", t.Output()
	service.Env = slices.Concat(s.Command().Env, []string{"WALPOST_LISTEN=" + rig.FreeAddr(t)})
	service.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	if err := service.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() {
		_ = service.Process.Signal(syscall.SIGTERM)
		if err := service.Wait(); err != nil {
			t.Errorf("the service ended with %v", err)
		}
	}()
	rig.Eventually(t, "the relay to take the slot", func() bool { return s.Slot("walpost").Active })
	s.Insert("a1")
	s.Expect("a1")
}

// The README's own commands run, with only the addresses changed.
func TestTheReadmeLeadsFromAFreshCloneToAnEvent(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{})
	began, clone, bin := time.Now(), t.TempDir(), t.TempDir()
	run(t, ".", "git", "clone", "--quiet", repo, clone)
	readme := manual.Open(t, filepath.Join(clone, "README.md"))
	blocks := readme.Blocks("sh")
	start := slices.IndexFunc(blocks, func(block string) bool { return strings.HasPrefix(block, "go install") })
	if start < 0 {
		t.Fatal("no block of the README starts with go install")
	}
	install, rest, _ := strings.Cut(blocks[start], "\n")
	run(t, clone, "env", "GOBIN="+bin, "sh", "-c", install)

	for _, swap := range [][2]string{
		{"postgres://postgres@localhost/shop", "'" + s.URL + "'"}, {"localhost:9092", s.Brokers}, {"\nwalpost run", "\nexec walpost run"},
	} {
		shop.Mentions(t, rest, swap[0])
		rest = strings.ReplaceAll(rest, swap[0], swap[1])
	}
	env := []string{"PATH=" + bin, "WALPOST_LISTEN=" + rig.FreeAddr(t)}
	rig.Command{Binary: "sh", Args: []string{"-ec", rest}, Env: env}.Start(t).WaitLog(`"streaming"`)
	s.Exec(readme.Blocks("sql")[0])
	if key := kafka.WaitRecords(t, 1, "outbox.event.order")[0].Key; string(key) != "42" {
		t.Errorf("the event's key is %q", key)
	}
	t.Logf("from the clone to the first event: %s", time.Since(began).Round(time.Second))
}
