package rig

import (
	"cmp"
	"crypto/rand"
	_ "embed"
	"encoding/base64"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

//go:embed pom.xml
var kafkaPOMTemplate string

// kafkaReleases maps each value of WALPOST_TEST_KAFKA to the release that the rig runs.
var kafkaReleases = map[string]string{"3.9": "3.9.2", "4.3": "4.3.2", "4.4": "4.4.0"}

// KafkaVersion is the major and minor version under test, such as "4.4".
func KafkaVersion() string { return cmp.Or(os.Getenv("WALPOST_TEST_KAFKA"), "4.4") }

// buildKafkaPOM returns the POM that resolves the jars of a version.
func buildKafkaPOM(t T, version string) string {
	t.Helper()
	release, found := kafkaReleases[version]
	if !found {
		t.Fatalf("the Kafka version (WALPOST_TEST_KAFKA) is %q; it must be one of %q", version, slices.Sorted(maps.Keys(kafkaReleases)))
	}
	return strings.Replace(kafkaPOMTemplate, "@RELEASE@", release, 1)
}

// quickJVM trades peak speed for a short start and few threads.
var quickJVM = []string{"-Xms128m", "-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1",
	"-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote"}

// fullSpeedJVM has the heap and collector of Kafka's own start script.
var fullSpeedJVM = []string{"-Xms1g", "-Xmx1g", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20",
	"-XX:InitiatingHeapOccupancyPercent=35", "-XX:MaxInlineLevel=15"}

// javaTool finds java or mvn on PATH, or installs both. env is what it needs to run.
func javaTool(t T, name string) (path string, env []string) {
	t.Helper()
	if path, err := exec.LookPath(name); err == nil {
		return path, os.Environ()
	}
	prefix := condaForge(t, "java", "openjdk>=25", "maven")
	return filepath.Join(prefix, "bin", name), append(os.Environ(), "JAVA_HOME="+filepath.Join(prefix, "lib", "jvm"))
}

// kafkaClassPath fetches the jars of a Kafka version, once.
func kafkaClassPath(t T, version string) string {
	t.Helper()
	allJars := mavenClassPath(t, "kafka", buildKafkaPOM(t, version))
	// Kafka 3.9 brings a second SLF4J binding, which logs nothing. The first on the class path applies.
	binding, _ := filepath.Glob(filepath.Join(filepath.Dir(allJars), "slf4j-simple-*.jar"))
	return strings.Join(append(binding, allJars), string(filepath.ListSeparator))
}

// java prepares one of Kafka's programs. tmp receives the native compression
// libraries that the JVM unpacks, and that a killed JVM leaves behind.
func (k *Kafka) java(jvm []string, tmp, class string, args ...string) *exec.Cmd {
	return exec.Command(k.javaPath, slices.Concat(jvm, []string{
		"-XX:-UsePerfData", "-Djava.net.preferIPv4Stack=true", "-Djava.io.tmpdir=" + tmp,
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-Dorg.slf4j.simpleLogger.log.kafka.authorizer.logger=info",
		"-Dorg.slf4j.simpleLogger.showDateTime=true", "-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
		"-cp", k.classPath, class,
	}, args)...)
}

// format gives a broker an empty data folder. Kafka's storage tool costs a JVM
// start, so it runs once and its result is copied under a new identity.
func (b *Broker) format(t T, clusterID string) {
	t.Helper()
	template := Cached(t, "kafka-storage-"+fingerprint(buildKafkaPOM(t, b.kafka.opts.Version)), func(dir string) error {
		_, err := runTool(b.kafka.java(quickJVM, b.dir, "kafka.tools.StorageTool",
			"format", "--cluster-id="+clusterID, "--config", b.configPath()))
		if err != nil {
			return err
		}
		if err := os.CopyFS(filepath.Join(dir, "data"), os.DirFS(b.dataDir())); err != nil {
			return err
		}
		return os.RemoveAll(b.dataDir())
	})
	must(t, "copy Kafka's storage", os.CopyFS(b.dataDir(), os.DirFS(filepath.Join(template, "data"))))
	writeFile(t, filepath.Join(b.dataDir(), "meta.properties"),
		fmt.Sprintf("version=1\ncluster.id=%s\nnode.id=%d\ndirectory.id=%s\n", clusterID, b.ID, kafkaUUID()))
}

func kafkaUUID() string {
	var id [16]byte
	_, _ = rand.Read(id[:]) // never fails
	return base64.RawURLEncoding.EncodeToString(id[:])
}

// ConsoleConsume reads n records with Kafka's own console consumer, which
// prints a line for each: "Partition:N", the headers, the key and the value,
// separated by tabs.
func (k *Kafka) ConsoleConsume(t T, topic string, n int) []string {
	t.Helper()
	property := "--formatter-property"
	if strings.HasPrefix(k.opts.Version, "3.") {
		property = "--property"
	}
	out, err := runTool(k.java(quickJVM, tempDir(t, "consumer"), "org.apache.kafka.tools.consumer.ConsoleConsumer",
		"--bootstrap-server", k.Addr(), "--topic", topic, "--from-beginning",
		"--max-messages", fmt.Sprint(n), "--timeout-ms", fmt.Sprint(Patience.Milliseconds()),
		property, "print.partition=true", property, "print.headers=true", property, "print.key=true"))
	must(t, "run the console consumer", err)
	return strings.FieldsFunc(out, func(r rune) bool { return r == '\n' })
}
