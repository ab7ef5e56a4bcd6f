package remedies

import (
	"bufio"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/walpost/walpost/test/rig"
)

// missEvent commits an event while the outbox is not published, which is a gap.
func (s *scenario) missEvent(id string) {
	s.t.Helper()
	s.execSQL(`ALTER PUBLICATION {slot} DROP TABLE outbox; ` + s.InsertSQL(id) + `; ALTER PUBLICATION {slot} ADD TABLE outbox`)
	s.expectedIDs = append(s.expectedIDs, id)
}

// startBlockedRecovery starts a recovery that is still resending rows until link is restored.
func (s *scenario) startBlockedRecovery() (link *rig.Link) {
	s.t.Helper()
	s.createSlot()
	s.InsertMany("e", 30, 1)
	s.expectedIDs = append(s.expectedIDs, "e30")
	s.SkipBacklog(s.slot)
	link, s.Config = s.Link(), "max_rate: 10"
	s.startCommand().WaitLog("sending rows from the table")
	link.Cut()
	s.Brokers, s.Config = s.Kafka.Addr(), ""
	return link
}

// preparePipedCommand returns s.command for a case that needs pipes, which rig.Command lacks.
func (s *scenario) preparePipedCommand() *exec.Cmd {
	s.t.Helper()
	command := s.buildCommand(s.command)
	process := exec.CommandContext(s.t.Context(), rig.Binary(s.t), command.Args...)
	process.Env = command.Env
	if command.Config != "" {
		process.Args = append(process.Args, "--config", s.writeTempFile("walpost.yaml", command.Config))
	}
	return process
}

// startPipedCommand starts process, and returns once its standard error contains prompt.
func (s *scenario) startPipedCommand(process *exec.Cmd, prompt string) {
	s.t.Helper()
	pipe, err := process.StderrPipe()
	s.requireNoError(err)
	s.requireNoError(process.Start())
	stderr := bufio.NewReader(pipe)
	for text := ""; !strings.Contains(text, prompt); {
		part, err := stderr.ReadString(prompt[len(prompt)-1])
		if text += part; err != nil {
			s.t.Fatalf("walpost %s did not print %q:\n%s", s.command, prompt, text)
		}
	}
	s.waitResult = func() rig.Result {
		text, _ := io.ReadAll(stderr)
		_ = process.Wait() // the result has the exit code
		return rig.Result{Stderr: string(text), Code: process.ProcessState.ExitCode()}
	}
}

// deleteTopicAndWaitForGap deletes the topic under the running relay.
func (s *scenario) deleteTopicAndWaitForGap() {
	s.t.Helper()
	s.waitForCondition(`EXISTS (SELECT FROM walpost.broker_positions)`)
	s.Kafka.DeleteTopic(s.t, s.Topic)
	s.relay.WaitUnready("was deleted")
}

func TestRecoveryRemedies(t *testing.T) {
	const resend = "recover --resend --yes"
	var link *rig.Link
	var waitFirstRecovery func() rig.Result
	runCases(t, []remedyCase{{
		name:    "deleted topic",
		provoke: inSequence((*scenario).deliverEvent, (*scenario).deleteTopicAndWaitForGap),
		command: relayReadyz, cause: "events may have been missed", remedy: "as after a `walpost replay` of your own",
		apply: func(s *scenario) {
			s.runPrintedCommand("verify --record")
			s.runPrintedCommand("recover --resend --missing")
		},
	}, {
		name:    "--resend for a poller's deleted topic",
		provoke: inSequence((*scenario).deliverPolledEvent, (*scenario).deleteTopicAndWaitForGap),
		command: resend, cause: "--resend needs source: wal", remedy: "find the lost events with `walpost verify`",
		apply: func(s *scenario) {
			s.Walpost(1, "verify", "1 events are missing")
			s.runPrintedCommand("replay")
			s.runPrintedCommand("recover --accept-gap")
		},
	}, {
		name: "rows that the delivery log lacks",
		provoke: inSequence(withConfig("cleanup: {retain: 24h}"), (*scenario).createSlot, func(s *scenario) {
			// A lost log entry stands in for a gap that no other check detects.
			s.deliverEvent()
			s.stopRelay()
			s.Exec(`DELETE FROM walpost.deliveries`)
		}),
		command: relayLog, cause: "the delivery log lacks", remedy: "or `walpost recover --accept-gap` to skip them",
		apply: func(s *scenario) {
			s.runPrintedCommand("verify --record")
			s.runPrintedCommand("recover --resend --missing")
			s.startRelay()
			rig.Eventually(s.t, "0 undelivered rows", func() bool {
				count, found := s.relay.LookupMetric("walpost_undelivered_rows")
				return found && count == 0
			})
		},
	}, {
		name: "gap that arises at the prompt",
		provoke: func(s *scenario) {
			s.createSlot()
			s.execSQL(`ALTER PUBLICATION {slot} SET (publish = 'insert')`)
			process := s.preparePipedCommand()
			stdin, err := process.StdinPipe()
			s.requireNoError(err)
			s.startPipedCommand(process, "[y/N]")
			s.missEvent("a1")
			s.expectedIDs = nil // --accept-gap gives it up
			_, err = io.WriteString(stdin, "y\n")
			s.requireNoError(err)
		},
		command: "recover --accept-gap", cause: "has changed since the plan was shown", remedy: "run this again, and read the plan",
		apply: withCommand("recover --accept-gap --yes"),
	}, {
		name: "concurrent recovery",
		provoke: func(s *scenario) {
			link = s.startBlockedRecovery()
			waitFirstRecovery, s.waitResult = s.waitResult, nil
		},
		command: resend, cause: "another process is recovering this slot", remedy: "wait for it, then look again",
		apply: func(s *scenario) {
			link.Restore()
			s.requireSuccess(waitFirstRecovery())
		},
	}, {
		name: "gap recorded during a recovery",
		provoke: func(s *scenario) {
			blockedLink := s.startBlockedRecovery()
			s.Exec(`UPDATE walpost.slots SET gap = gap || '{"reports": 1}'`)
			blockedLink.Restore()
		},
		command: resend, cause: "another gap was recorded", remedy: "see `walpost status`, and carry out its remedy",
		apply: func(s *scenario) {
			status, found := findError(s.runCommand("status").Stdout, "gap", "walpost recover")
			if !found {
				s.t.Fatal("walpost status reports no gap")
			}
			s.printed = status
			s.applyPrintedRemedy()
		},
	}})
}

func TestRelayRemedies(t *testing.T) {
	var lock *rig.Tx
	formatExactlyOnce := func(s *scenario, transactionalID string) string {
		return fmt.Sprintf("delivery: exactly-once\nkafka: {transactional_id: %s, checkpoint_topic: %s}", transactionalID, s.Aggregate)
	}
	runCases(t, []remedyCase{{
		name:    "open transaction blocks the slot's creation",
		cluster: ownCluster(),
		provoke: func(s *scenario) { s.Begin().Exec(`SELECT pg_current_xact_id()`) },
		command: relayReadyz, cause: "creating the slot waits for the open transaction", remedy: "or end it with SELECT pg_terminate_backend(",
	}, {
		name:    "locked walpost.slots",
		cluster: ownCluster(),
		provoke: func(s *scenario) {
			s.deliverEvent()
			lock = s.Begin()
			lock.Exec(`LOCK walpost.slots IN EXCLUSIVE MODE`)
			s.insertExpected("a2")
		},
		command: relayReadyz, cause: "cannot store the checkpoint", remedy: "end the transaction that has locked walpost.slots",
		apply: func(s *scenario) {
			lock.Rollback()
			s.WaitConfirmed(s.slot)
		},
	}, {
		name: "checkpoint of an unknown format",
		provoke: func(s *scenario) {
			s.createSlot()
			s.insertExpected("a1")
			s.Config = formatExactlyOnce(s, s.Aggregate)
			s.Kafka.CreateTopic(s.t, s.Aggregate, 1, "cleanup.policy=compact")
			client, err := kgo.NewClient(kgo.SeedBrokers(s.Kafka.Addr()), kgo.TransactionalID(s.Aggregate))
			s.requireNoError(err)
			defer client.Close()
			s.requireNoError(client.BeginTransaction())
			record := &kgo.Record{Topic: s.Aggregate, Key: []byte(s.Aggregate), Value: []byte(`{"format": 99}`)}
			s.requireNoError(client.ProduceSync(s.t.Context(), record).FirstErr())
			s.requireNoError(client.EndTransaction(s.t.Context(), kgo.TryCommit))
		},
		command: relayLog, cause: "the checkpoint in Kafka is not of format", remedy: "or choose another kafka.transactional_id",
		apply: func(s *scenario) { s.replaceConfig(formatExactlyOnce(s, s.Aggregate+"-other")) },
	}})
}
