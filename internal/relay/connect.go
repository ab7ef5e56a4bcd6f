package relay

import (
	"encoding/json"
	"net/http"
	"slices"

	"github.com/walpost/walpost/internal/health"
)

// The bodies of Kafka Connect's REST API.
type (
	connectState struct {
		ID     *int   `json:"id,omitempty"`
		State  string `json:"state"`
		Worker string `json:"worker_id"`
		Trace  string `json:"trace,omitempty"`
	}
	connectStatus struct {
		Name      string         `json:"name"`
		Connector connectState   `json:"connector"`
		Tasks     []connectState `json:"tasks"`
		Type      string         `json:"type"`
	}
	connectError struct {
		Code    int    `json:"error_code"`
		Message string `json:"message"`
	}
)

// ConnectRoutes answers the read-only requests by which health checks watch a Debezium
// connector, if the relay runs one's config. The task has FAILED whenever /readyz names a problem.
func (r *Relay) ConnectRoutes(mux *http.ServeMux, worker string) {
	if r.source.Debezium == nil {
		return
	}
	name := r.source.Debezium.Name
	status := func() connectStatus {
		task := connectState{ID: new(0), State: "RUNNING", Worker: worker}
		if report := r.Board.Report(); len(report.Problems) > 0 {
			task.State, task.Trace = "FAILED", report.String()
		} else if report.Role == health.Starting {
			task.State = "UNASSIGNED"
		}
		return connectStatus{name, connectState{State: "RUNNING", Worker: worker}, []connectState{task}, "source"}
	}
	list := func(w http.ResponseWriter, request *http.Request) {
		if slices.Contains(request.URL.Query()["expand"], "status") {
			replyJSON(w, http.StatusOK, map[string]map[string]connectStatus{name: {"status": status()}})
		} else {
			replyJSON(w, http.StatusOK, []string{name})
		}
	}
	mux.HandleFunc("GET /connectors", list)
	mux.HandleFunc("GET /connectors/{$}", list)
	mux.HandleFunc("GET /connectors/{name}/status", func(w http.ResponseWriter, request *http.Request) {
		if asked := request.PathValue("name"); asked != name {
			replyJSON(w, http.StatusNotFound, connectError{http.StatusNotFound, "No status found for connector " + asked})
		} else {
			replyJSON(w, http.StatusOK, status())
		}
	})
}

func replyJSON[Body any](w http.ResponseWriter, status int, body Body) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}
