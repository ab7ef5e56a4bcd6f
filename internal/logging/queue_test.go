package logging

import (
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func newJSONHandler(w io.Writer) slog.Handler { return slog.NewJSONHandler(w, nil) }

func TestABlockedOutputDropsAndCountsWholeLines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, output := io.Pipe()
		q := NewQueue(output, newJSONHandler)
		const lineCount = 5000
		for i := range lineCount {
			_, _ = fmt.Fprintf(q, "%0999d\n", i)
			synctest.Wait()
		}
		go func() {
			q.Close(time.Minute)
			_ = output.Close()
		}()
		text, _ := io.ReadAll(reader)

		lines := strings.Split(strings.TrimSpace(string(text)), "\n")
		written, report := lines[:len(lines)-1], lines[len(lines)-1]
		for i, line := range written {
			if line != fmt.Sprintf("%0999d", i) {
				t.Fatalf("line %d is %q", i, line)
			}
		}
		dropped := q.DroppedLines()
		if dropped == 0 || int64(len(written))+dropped != lineCount || !strings.Contains(report, fmt.Sprintf(`"lines":%d`, dropped)) {
			t.Fatalf("%d lines written and %d dropped of %d; the last is %s", len(written), dropped, lineCount, report)
		}
	})
}

func TestCloseGivesUpOnABlockedOutput(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, output := io.Pipe()
		defer func() { _ = reader.Close() }()
		q := NewQueue(output, newJSONHandler)
		_, _ = io.WriteString(q, "line\n")
		began := time.Now()
		q.Close(time.Second)
		if waited := time.Since(began); waited != time.Second {
			t.Fatalf("Close returned after %s, expected 1s", waited)
		}
	})
}
