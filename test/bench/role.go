package main

import (
	"encoding/json"
	"fmt"
	"os"

	"github.com/walpost/walpost/test/rig"
)

const roleVariable = "BENCH_ROLE"

// role is a job that this program does in a process of its own, so that it has its own
// CPU time, scheduler and network. One field is set.
type role struct {
	Read  *readJob
	Write *writeJob
}

func (h *heat) play(r role) *runner {
	self, err := os.Executable()
	must(h.t, err)
	text, err := json.Marshal(r)
	must(h.t, err)
	return h.start(rig.Command{Binary: self, Env: []string{roleVariable + "=" + string(text)}, Network: h.place()})
}

// playRole returns only in a process that play did not start.
func playRole() {
	text := os.Getenv(roleVariable)
	if text == "" {
		return
	}
	var r role
	err := json.Unmarshal([]byte(text), &r)
	if r.Read != nil {
		err = r.Read.discard()
	} else if r.Write != nil {
		err = r.Write.run()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}
