// Command memory shows that replay and verify stay within their memory on a large
// outbox. Run it with "make verify-memory". It exits 1 if the memory is exceeded, or if
// verify does not find exactly the rows that were kept from Kafka.
package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"runtime"
	"time"

	"github.com/walpost/walpost/internal/verify"
	"github.com/walpost/walpost/test/rig"
)

// unsent is how many rows are written after the replay, for verify to find.
const unsent = 1000

func main() {
	rows := flag.Int64("rows", 10_000_000, "rows in the outbox")
	megabytes := flag.Float64("max-mb", 100, "resident memory that each command must stay under, in MB")
	flag.Parse()
	if *rows <= unsent || flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "-rows must be above %d, and only flags are accepted\n", unsent)
		os.Exit(2)
	}

	rig.Main(func(t *rig.Program) int {
		fmt.Printf("%d rows; Postgres %d, 1 broker; %d cores, %s/%s\n", *rows, rig.PostgresVersion(t), runtime.NumCPU(), runtime.GOOS, runtime.GOARCH)
		kafka := rig.StartKafka(t, rig.KafkaOptions{FullSpeed: true})
		pg := rig.StartPostgres(t, rig.PostgresOptions{Settings: map[string]string{"max_wal_size": "4GB", "work_mem": "64MB", "autovacuum": "off"}})
		pg.Exec(`CREATE TABLE outbox (id uuid, aggregate_type text, aggregate_id text, payload text, created_at timestamptz)`)
		insert := func(from, to int64) {
			pg.Exec(`INSERT INTO outbox SELECT lpad(to_hex(i), 32, '0')::uuid, 'order', i % 100000, '{"total": ' || i || '}', clock_timestamp()
				FROM (SELECT generate_series($1::int8, $2::int8)) s(i)`, from, to)
		}
		run := func(code int, args ...string) string {
			return measure(t, code, *megabytes, rig.Command{Binary: rig.ReleaseBinary(t), Args: append(args, "--postgres", pg.URL(), "--kafka", kafka.Addr()),
				// On a busy machine, a request that timed out would be repeated and count as duplicates.
				Config: "kafka: {timeout: 10m}\n"})
		}
		insert(1, *rows-unsent)
		run(0, "replay", "--yes")
		insert(*rows-unsent+1, *rows)

		var report verify.Report
		if err := json.Unmarshal([]byte(run(1, "verify", "--json")), &report); err != nil {
			t.Fatalf("verify gave no report: %v", err)
		}
		fmt.Printf("matched %d, missing %d, duplicate %d\n", report.Matched, report.Missing.Count, report.Duplicate.Count)
		if report.Matched != *rows-unsent || report.Missing.Count != unsent {
			t.Errorf("want %d matched and %d missing", *rows-unsent, unsent)
		}
		if t.Failed() {
			return 1
		}
		fmt.Println("PASS")
		return 0
	})
}

// measure runs a command that must exit with code, and returns its output. The kernel's
// high-water mark goes with the process, so it is read until the end.
func measure(t rig.T, code int, megabytes float64, cmd rig.Command) string {
	began, p := time.Now(), cmd.Start(t)
	for ; p.Running(); time.Sleep(20 * time.Millisecond) {
		p.PeakRSS()
	}
	name, peak := cmd.Args[0], float64(p.PeakRSS())/1e6
	fmt.Printf("%s: peak RSS %.1f MB, %.0f s of CPU, %.0f s in all\n", name, peak, p.CPUTime().Seconds(), time.Since(began).Seconds())
	if got := p.WaitExit(); got != code {
		t.Fatalf("%s exited %d, want %d", name, got, code)
	}
	if peak == 0 || peak >= megabytes {
		t.Errorf("%s used %.1f MB, want above 0 and under %g", name, peak, megabytes)
	}
	return p.Stdout()
}
