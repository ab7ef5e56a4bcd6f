package shop

import (
	"encoding/json"
	"strings"

	"github.com/walpost/walpost/test/rig"
)

// DecodeFatalLine replaces the JSON line with which a relay exits by its unescaped cause and remedy.
func DecodeFatalLine(stderr string) string {
	start := strings.LastIndexByte(strings.TrimSpace(stderr), '\n') + 1
	var line struct {
		Msg, Fix string
		ExitCode int `json:"exit_code"`
	}
	if json.Unmarshal([]byte(stderr[start:]), &line) != nil || line.ExitCode == 0 {
		return stderr
	}
	return stderr[:start] + line.Msg + "\nfix: " + line.Fix + "\n"
}

// LaunchUnready starts a relay, and waits until its /readyz answers 503 with each of the phrases.
func (s *Shop) LaunchUnready(phrases ...string) *rig.Relay {
	s.t.Helper()
	relay := s.Launch()
	Mentions(s.t, relay.WaitUnready(phrases[0]), phrases...)
	return relay
}
