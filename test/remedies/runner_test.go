package remedies

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

// Values of remedyCase.command that read a running relay instead of running a command.
// The runner launches the relay unless provoke has.
const (
	relayReadyz = "<readyz>"
	relayLog    = "<log>"
)

// remedyCase is one error and its remedy.
type remedyCase struct {
	name string
	// cluster, if set, gives the case a cluster of its own, with the slot "walpost". A case
	// needs one to restart or reconfigure the server, or to hold a write transaction open.
	cluster *rig.PostgresOptions
	// provoke causes the error. The database starts with shop.Open's outbox and nothing else.
	provoke func(*scenario)
	// command holds the arguments of the walpost command that must print the error, or is
	// relayReadyz or relayLog. Use "run" for an error on which the relay exits.
	command string
	// cause and remedy are phrases of the printed error. Write them as string literals, and
	// copy remedy from the constant text of the Fix call: TestEveryRemedyIsIndexed matches it.
	cause, remedy string
	// apply carries the remedy out. The default is applyPrintedRemedy.
	apply func(*scenario)
	// verify replaces verifyDelivery, for a case whose outbox or topic is not the standard one.
	verify func(*scenario)
}

// scenario is the state of one running case.
type scenario struct {
	*shop.Shop
	t *testing.T
	// slot names both the slot and the publication.
	slot string
	// command starts as remedyCase.command; provoke and apply may change it.
	command string
	// relay is the running relay, or nil.
	relay *rig.Relay
	// registry is set by getRegistry.
	registry *srfake.Registry
	// waitResult is set if provoke has started the command itself.
	waitResult func() rig.Result
	// printed is the error that the case provoked.
	printed printedError
	// expectedIDs lists events that must reach s.Topic after the remedy, besides a new one.
	expectedIDs []string
}

// runCases runs the cases as parallel subtests.
func runCases(t *testing.T, cases []remedyCase) {
	t.Helper()
	t.Parallel()
	for _, c := range cases {
		t.Run(c.name, c.run)
	}
}

func (c remedyCase) run(t *testing.T) {
	s := newScenario(t, c.cluster)
	s.command = c.command
	if c.provoke != nil {
		c.provoke(s)
	}
	s.printed = s.waitForError(c.cause, c.remedy)
	t.Logf("cause: %s\nremedy: %s", s.printed.cause, s.printed.remedy)
	if c.apply == nil {
		c.apply = (*scenario).applyPrintedRemedy
	}
	c.apply(s)
	s.verifyCommandSucceeds()
	if c.verify == nil {
		c.verify = (*scenario).verifyDelivery
	}
	c.verify(s)
}

func newScenario(t *testing.T, cluster *rig.PostgresOptions) *scenario {
	t.Helper()
	if cluster != nil {
		return &scenario{Shop: shop.Bare(t, kafka, *cluster).WithOutbox(), t: t, slot: "walpost"}
	}
	s := &scenario{Shop: shop.CreateInCluster(t, kafka, sharedCluster).WithOutbox(), t: t}
	s.slot = s.Aggregate
	s.Env = []string{"WALPOST_SLOT=" + s.slot}
	return s
}

// waitForError returns the printed error that contains both phrases.
func (s *scenario) waitForError(cause, remedy string) printedError {
	s.t.Helper()
	if s.command != relayReadyz && s.command != relayLog {
		if s.waitResult == nil {
			s.startCommand()
		}
		result := s.waitResult()
		printed, found := findError(result.Stdout+result.Stderr, cause, remedy)
		if !found {
			s.t.Fatalf("walpost %s exited %d without cause %q and remedy %q", s.command, result.Code, cause, remedy)
		}
		return printed
	}
	if s.relay == nil {
		s.relay = s.Launch()
	}
	var output string
	var printed printedError
	var found bool
	defer func() {
		if !found && s.command == relayReadyz {
			s.t.Logf("last response of /readyz: %s", output)
		}
	}()
	rig.Eventually(s.t, "cause "+cause+" with remedy "+remedy, func() bool {
		isRunning := s.relay.Running()
		if output = s.relay.Log(); s.command == relayReadyz {
			_, output = s.relay.Get("/readyz?json")
		}
		if printed, found = findError(output, cause, remedy); !found && !isRunning {
			s.t.Fatalf("the relay exited without cause %q and remedy %q", cause, remedy)
		}
		return found
	})
	return printed
}

// startCommand starts s.command, for an error that is provoked while the command runs.
func (s *scenario) startCommand() *rig.Process {
	s.t.Helper()
	process := s.buildCommand(s.command).Start(s.t)
	s.waitResult = func() rig.Result {
		code := process.WaitExit()
		return rig.Result{Stdout: process.Stdout(), Stderr: process.Stderr(), Code: code}
	}
	return process
}

// runCommand runs the result of buildCommand to its end.
func (s *scenario) runCommand(args string) rig.Result {
	s.t.Helper()
	return s.buildCommand(args).Run(s.t)
}

// buildCommand returns walpost with the space-separated args. It adds --json to check and
// status, and a free --listen address to run and status.
func (s *scenario) buildCommand(args string) rig.Command {
	s.t.Helper()
	fields := strings.Fields(args)
	if fields[0] == "check" || fields[0] == "status" {
		fields = append(fields, "--json")
	}
	if (fields[0] == "run" || fields[0] == "status") && !strings.Contains(args, "--listen") {
		fields = append(fields, "--listen", rig.FreeAddr(s.t))
	}
	return s.Command(fields...)
}

// verifyCommandSucceeds repeats the command, which must exit 0 and not print the error again.
// A relay must become ready instead, without a restart if it is still running.
func (s *scenario) verifyCommandSucceeds() {
	s.t.Helper()
	switch fields := strings.Fields(s.command); fields[0] {
	case relayReadyz, relayLog:
		s.startRelay()
	case "run":
		s.startRelay(fields[1:]...)
	default:
		result := s.runCommand(s.command)
		if _, found := findError(result.Stdout+result.Stderr, s.printed.cause, s.printed.remedy); found || result.Code != 0 {
			s.t.Fatalf("after the remedy, walpost %s exited %d (error repeated: %t)", s.command, result.Code, found)
		}
	}
}

// verifyDelivery inserts an event and waits until Kafka holds it and s.expectedIDs.
func (s *scenario) verifyDelivery() {
	s.t.Helper()
	s.startRelay()
	s.Insert("z-after-remedy")
	s.Kafka.WaitIDs(s.t, append(s.expectedIDs, "z-after-remedy"), s.Topic)
}

// startRelay starts a relay with args unless one is running, and waits until it is ready.
func (s *scenario) startRelay(args ...string) {
	s.t.Helper()
	if s.relay == nil || !s.relay.Running() {
		s.relay = s.Launch(args...)
	}
	s.relay.WaitReady()
}

// stopRelay stops the relay and waits until the slot is inactive.
func (s *scenario) stopRelay() {
	s.t.Helper()
	s.relay.Stop()
	s.relay = nil
	rig.Eventually(s.t, "the slot to be inactive", func() bool { return !s.Slot(s.slot).Active })
}

// createSlot completes a first start, and leaves no relay running.
func (s *scenario) createSlot() {
	s.t.Helper()
	s.startRelay()
	s.stopRelay()
}

// insertExpected inserts events that must reach Kafka after the remedy.
func (s *scenario) insertExpected(ids ...string) {
	s.t.Helper()
	s.Insert(ids...)
	s.expectedIDs = append(s.expectedIDs, ids...)
}
