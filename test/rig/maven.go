package rig

import (
	"os"
	"os/exec"
	"path/filepath"
)

// maven runs a goal of the dependency plugin in dir, which it creates.
func maven(t T, dir, goal string, args ...string) error {
	t.Helper()
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	mvn, env := javaTool(t, "mvn")
	cmd := exec.Command(mvn, append([]string{"--batch-mode", "--quiet", "org.apache.maven.plugins:maven-dependency-plugin:3.11.0:" + goal}, args...)...)
	cmd.Dir, cmd.Env = dir, env
	_, err := runTool(cmd)
	return err
}

// mavenClassPath fetches the jars that a POM depends on, once.
func mavenClassPath(t T, name, pom string) string {
	t.Helper()
	dir := Cached(t, name+"-"+fingerprint(pom), func(dir string) error {
		t.Logf("fetching the jars of %s into %s", name, dir)
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		writeFile(t, filepath.Join(dir, "pom.xml"), pom)
		return maven(t, dir, "copy-dependencies", "-DoutputDirectory=libs")
	})
	return filepath.Join(dir, "libs", "*")
}
