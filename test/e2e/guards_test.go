package e2e

import (
	"encoding/json/v2"
	"fmt"
	"strings"
	"testing"

	"github.com/walpost/walpost/internal/check"
	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

func TestEventForTheCheckpointTopicIsADeadLetter(t *testing.T) {
	for _, delivery := range []string{"at-least-once", "exactly-once"} {
		t.Run(delivery, func(t *testing.T) {
			s := shop.Open(t, kafka)
			checkpointTopic := s.Topic + ".checkpoints"
			s.Config = fmt.Sprintf("delivery: %s\nmessages: {prefix: outbox}\nkafka: {transactional_id: %s, checkpoint_topic: %s}", delivery, s.Aggregate, checkpointTopic)
			insertEvent := func(id string) {
				s.Exec(`INSERT INTO outbox (id, aggregate_type, aggregate_id) VALUES ($1, $2 || '.checkpoints', $2)`, id, s.Aggregate)
			}
			insertEvent("backfilled")
			relay := s.Relay("--backfill", "all")
			insertEvent("streamed")
			s.Exec(`SELECT pg_logical_emit_message(true, 'outbox', jsonb_build_object(
				'id', 'message', 'aggregate_type', $1 || '.checkpoints', 'aggregate_id', 'other', 'payload', 1)::text)`, s.Aggregate)
			s.Insert("a1")
			s.Expect("a1")
			equal(t, "the dead letters", openLetters(s), "backfilled:dead streamed:dead message:dead")
			s.Walpost(0, "dead-letters list", "is kafka.checkpoint_topic")
			s.Stop(relay)

			s.Relay()
			s.Insert("a2")
			s.Expect("a1", "a2")
			s.Walpost(2, "replay --yes --id a1 --to-topic "+checkpointTopic, "is kafka.checkpoint_topic")
			s.Walpost(1, "replay --yes --id streamed", "nothing to send")
		})
	}
}

func TestPrintedSQLRestrictsWhoCanEmitMessages(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Exec(`CREATE ROLE "Shop App"; CREATE ROLE reporting; GRANT INSERT ON outbox TO "Shop App"; GRANT SELECT ON outbox TO reporting`)
	getResult := func() (result check.Result) {
		var report check.Report
		output := s.Walpost(0, "check --json")
		if err := json.Unmarshal([]byte(output), &report); err != nil {
			t.Fatal(err, output)
		}
		for _, c := range report.Checks {
			if c.Name == "messages" {
				result = c
			}
		}
		return result
	}
	countAllowedOverloads := func(role string) (count int) {
		for _, contentType := range []string{"text", "bytea"} {
			_, err := s.Pool().Exec(t.Context(), fmt.Sprintf(`SELECT set_config('role', '%s', true); SELECT pg_logical_emit_message(true, 'other', ''::%s)`, role, contentType))
			if err == nil {
				count++
			} else {
				shop.Mentions(t, err.Error(), "permission denied for function")
			}
		}
		return count
	}
	equal(t, "the result without messages.prefix", getResult(), check.Result{})

	s.Config = "messages: {prefix: outbox}"
	result := getResult()
	equal(t, "the status", result.Status, check.Warned)
	relay := s.Relay()
	relay.WaitLog("REVOKE EXECUTE")
	equal(t, "reporting's overloads before the REVOKE", countAllowedOverloads("reporting"), 2)

	_, sql, _ := strings.Cut(result.Fix, ": ")
	s.Exec(sql)
	equal(t, "reporting's overloads", countAllowedOverloads("reporting"), 0)
	equal(t, "the application's overloads", countAllowedOverloads("Shop App"), 2)
	equal(t, "the result", getResult(), check.Result{Name: "messages", Status: check.Passed, Found: `pg_logical_emit_message can be executed by: "Shop App", superusers`})
}

func TestMessagesInAnotherEncodingArriveAsUTF8(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{InitDB: []string{"--encoding=WIN1252", "--locale=C"}})
	s.Config = "messages: {prefix: boîte}"
	kafka.CreateTopic(t, s.Topic, 1, "max.message.bytes=2000")
	s.Relay()
	emitMessage := func(prefix, id, payload, contentSQL string) {
		s.Exec(`SELECT pg_logical_emit_message(true, $1::text, `+contentSQL+`)`, prefix,
			fmt.Sprintf(`{"id": %q, "aggregate_type": %q, "aggregate_id": "%sé", "payload": %q}`, id, s.Aggregate, id, payload))
	}
	const undefinedByte = `replace($2::text, '?', convert_from('\x81', 'WIN1252'))`
	oversized := strings.Repeat("é", 3000)
	emitMessage("boîte", "text", "é€", `$2::text`)
	emitMessage("boîte", "bytea", "é€", `convert_to($2::text, 'UTF8')`)
	emitMessage("other", "skipped", "?", undefinedByte)
	emitMessage("boîte", "invalid", "?", undefinedByte)
	emitMessage("boîte", "invalid", "", `$2::text`)
	emitMessage("boîte", "retried", oversized, `$2::text`)
	equal(t, "the first value", string(kafka.WaitRecords(t, 2, s.Topic)[0].Value), "é€")
	waitLetters(t, s, "invalid:dead invalid:parked retried:dead")

	kafka.AlterTopic(t, s.Topic, "max.message.bytes", "100000")
	s.Walpost(0, "dead-letters retry --yes "+letterID(s, "retried"))
	var actual []string
	for _, r := range kafka.WaitRecords(t, 3, s.Topic) {
		actual = append(actual, strings.Replace(fmt.Sprintf("%s=%s", r.Key, r.Value), oversized, "OVERSIZED", 1))
	}
	equal(t, "the records", fmt.Sprintf("%.100q", actual), `["texté=é€" "byteaé=é€" "retriedé=OVERSIZED"]`)
	s.Walpost(0, "dead-letters list", "server_encoding WIN1252")
}
