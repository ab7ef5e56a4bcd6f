package health

import (
	"encoding/json"
	"io"
	"net/http"

	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/printable"
)

const plainText = "text/plain; charset=utf-8"

// Readiness is the body of /readyz?json.
type Readiness struct {
	Ready    bool      `json:"ready"`
	Role     Role      `json:"role"`
	Problems []Problem `json:"problems"`
}

// Problem is one reason why a relay is unready.
type Problem struct {
	Source Source `json:"source"`
	Cause  string `json:"cause"`
	Fix    string `json:"fix"`
}

// Readiness returns the report for programs.
func (r Report) Readiness() Readiness {
	out := Readiness{Ready: r.Ready(), Role: r.Role, Problems: []Problem{}}
	for _, source := range Sources {
		for _, err := range r.Problems[source] {
			out.Problems = append(out.Problems, Problem{source, err.Error(), fault.RemedyOf(err)})
		}
	}
	return out
}

// Routes adds /healthz, which says only that the process runs, so that an outage of
// either server never gets it restarted, and /readyz.
func (b *Board) Routes(mux *http.ServeMux) {
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { reply(w, http.StatusOK, plainText, "ok\n") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		report, status := b.Report(), http.StatusOK
		if !report.Ready() {
			status = http.StatusServiceUnavailable
		}
		if r.URL.Query().Has("json") {
			body, _ := json.Marshal(report.Readiness()) // strings always encode
			reply(w, status, "application/json", string(body)+"\n")
			return
		}
		reply(w, status, plainText, printable.Text(report.String()))
	})
}

func reply(w http.ResponseWriter, status int, contentType, body string) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_, _ = io.WriteString(w, body)
}
