package main

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/deadletter"
	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/printable"
	"github.com/walpost/walpost/internal/store"
	"github.com/walpost/walpost/sink"
)

func (a *app) deadLettersCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dead-letters",
		Short: "Handle events that could not be delivered, and divert a blocked topic",
		Example: `  walpost dead-letters list
  walpost dead-letters retry 12`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(a.listLettersCommand(), a.showLetterCommand(), a.parkCommand(),
		a.requestCommand(deadletter.Retry, "Send dead letters again, then what is parked behind them; with --topic, also release a parked topic"),
		a.requestCommand(deadletter.Discard, "Give letters up for good, and release what is parked behind them"))
	return cmd
}

// letters opens the table, which the role must be able to use at the given level.
func (a *app) letters(ctx context.Context, need store.Access) (*deadletter.Store, error) {
	v, err := a.source.Survey(ctx, nil)
	switch {
	case err != nil:
		return nil, err
	case v.Access != store.Absent && v.Access < need:
		return nil, v.RequireWritable("handle dead letters")
	case v.Row == nil && v.Slot == nil || v.Access == store.Absent:
		// A first start's backfill has letters before it has a slot.
		if summary, err := deadletter.NewStore(v.Store()).Summary(ctx); err != nil || summary.Open() == 0 {
			return nil, fault.New(fault.Usage, "no relay has run on slot %q in database %q", v.Config.Postgres.Slot, v.Server.Database).
				Fix("give the same --postgres and --slot as the relay")
		}
	}
	return deadletter.NewStore(v.Store()), nil
}

type jsonLetter struct {
	ID       int64                `json:"id"`
	State    deadletter.State     `json:"state"`
	Reason   string               `json:"reason"`
	EventID  jsonBytes            `json:"event_id"`
	Topic    string               `json:"topic"`
	Key      jsonBytes            `json:"key"`
	Table    string               `json:"table"`
	Position string               `json:"position,omitempty"`
	Created  time.Time            `json:"created_at"`
	Row      map[string]jsonBytes `json:"row,omitempty"`
}

func describeLetter(l *deadletter.Letter) jsonLetter {
	env := &l.Envelope
	out := jsonLetter{ID: l.ID, State: l.State, Reason: l.Reason, EventID: l.EventID, Topic: l.Topic, Key: l.Key,
		Table: env.Relation.String(), Created: l.Created.UTC(), Row: map[string]jsonBytes{}}
	if env.Origin == decoder.Streamed {
		out.Position = env.Position.String()
	}
	for i, value := range env.Values[:min(len(env.Values), len(env.Relation.Columns))] {
		out.Row[env.Relation.Columns[i].Name] = value
	}
	return out
}

func (a *app) listLettersCommand() *cobra.Command {
	var selection deadletter.Selection
	var asJSON bool
	var limit uint
	cmd := &cobra.Command{Use: "list", Short: "List dead and parked events, oldest first", Example: "  walpost dead-letters list --topic outbox.event.order"}
	cmd.Flags().StringVar(&selection.Topic, "topic", "", "only this `TOPIC`")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON object a line")
	cmd.Flags().UintVar(&limit, "limit", 100, "list at most `N`")
	dead := cmd.Flags().Bool("dead", false, "leave out the parked events")
	return a.job(cmd, func(ctx context.Context, _ []string) error {
		letterStore, err := a.letters(ctx, store.Readable)
		if err != nil {
			return err
		}
		if *dead {
			selection.State = deadletter.Dead
		}
		letters, err := letterStore.List(ctx, selection, int(limit))
		if err != nil {
			return err
		}
		if !asJSON {
			return printLetters(ctx, letterStore, letters)
		}
		for _, l := range letters {
			if err := printable.WriteJSON(os.Stdout, describeLetter(l), ""); err != nil {
				return err
			}
		}
		return nil
	})
}

func printLetters(ctx context.Context, letterStore *deadletter.Store, letters []*deadletter.Letter) error {
	summary, err := letterStore.Summary(ctx)
	if err != nil {
		return err
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for i, l := range letters {
		if i == 0 {
			_, _ = fmt.Fprintln(table, "ID\tSTATE\tSINCE\tTOPIC\tKEY\tEVENT\tREASON")
		}
		_, _ = fmt.Fprintf(table, "%d\t%s\t%s\t%s\t%.40s\t%.40s\t%s\n", l.ID, l.State, l.Created.UTC().Format(time.RFC3339),
			jsonBytes(l.Topic), jsonBytes(l.Key), jsonBytes(l.EventID), jsonBytes(l.Reason))
	}
	if err := table.Flush(); err != nil {
		return err
	}
	say("%d dead, %d parked, %d with a request for the slot's holder.", summary.Dead, summary.Parked, summary.Requested)
	for _, topic := range summary.ParkedTopics {
		say("Topic %s is parked; release it with `walpost dead-letters retry --topic %[1]s`.", topic)
	}
	return nil
}

func parseIDs(args []string) (ids []int64, err error) {
	for _, arg := range args {
		id, err := strconv.ParseInt(arg, 10, 64)
		if err != nil {
			return nil, fault.New(fault.Usage, "%q is not a dead letter's number", arg).Fix("take it from the ID column of `walpost dead-letters list`")
		}
		ids = append(ids, id)
	}
	return ids, nil
}

func noLetter(id int64, what string) error {
	return fault.New(fault.Setup, "there is no %s %d", what, id).Fix("see `walpost dead-letters list`")
}

func (a *app) showLetterCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "show ID", Short: "Print one letter with its whole row, as JSON", Example: "  walpost dead-letters show 12", Args: cobra.ExactArgs(1)}
	return a.job(cmd, func(ctx context.Context, args []string) error {
		ids, err := parseIDs(args)
		if err != nil {
			return err
		}
		letterStore, err := a.letters(ctx, store.Readable)
		if err != nil {
			return err
		}
		l, err := letterStore.Get(ctx, ids[0])
		if err != nil {
			return err
		} else if l == nil {
			return noLetter(ids[0], "letter")
		}
		return printable.WriteJSON(os.Stdout, describeLetter(l), "  ")
	})
}

func (a *app) requestCommand(request deadletter.State, short string) *cobra.Command {
	var topic string
	var all bool
	cmd := &cobra.Command{
		Use: string(request) + " (ID... | --topic TOPIC | --all)", Short: short,
		Example: fmt.Sprintf("  walpost dead-letters %s 12 15\n  walpost dead-letters %[1]s --topic outbox.event.order --yes", request),
		Args: func(_ *cobra.Command, args []string) error {
			if (len(args) > 0) == (topic != "" || all) {
				return fmt.Errorf("name the letters to %s: their numbers, or --topic, or --all", request)
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&topic, "topic", "", "every letter of this `TOPIC`")
	cmd.Flags().BoolVar(&all, "all", false, "every letter")
	cmd.MarkFlagsMutuallyExclusive("topic", "all")
	return a.job(a.asks(cmd), func(ctx context.Context, args []string) error {
		ids, err := parseIDs(args)
		if err != nil {
			return err
		}
		return a.request(ctx, request, deadletter.Selection{IDs: ids, Topic: topic})
	})
}

func (a *app) request(ctx context.Context, request deadletter.State, selection deadletter.Selection) error {
	letterStore, err := a.letters(ctx, store.Writable)
	if err != nil {
		return err
	}
	summary, err := letterStore.Summary(ctx)
	if err != nil {
		return err
	}
	what, topics := "open letter", []string(nil)
	if request == deadletter.Retry {
		// Parked events need no request: they follow by themselves.
		what, selection.State = "dead letter", deadletter.Dead
		topics = slices.DeleteFunc(summary.ParkedTopics, func(t string) bool {
			return selection.IDs != nil || selection.Topic != "" && selection.Topic != t
		})
	}
	ids, err := letterStore.IDs(ctx, selection)
	if err != nil {
		return err
	}
	for _, id := range selection.IDs {
		if !slices.Contains(ids, id) {
			return noLetter(id, what)
		}
	}
	if len(ids)+len(topics) == 0 {
		say("Nothing to %s.", request)
		return nil
	}
	question := fmt.Sprintf("Give up %d events for good?", len(ids))
	if request == deadletter.Retry {
		question = fmt.Sprintf("Send %d dead letters again, and release %d parked topics?", len(ids), len(topics))
	}
	if err := a.confirm(ctx, question); err != nil {
		return err
	}
	if err := letterStore.Request(ctx, ids, request); err != nil {
		return err
	}
	for _, topic := range topics {
		if _, err := letterStore.SetParked(ctx, topic, false); err != nil {
			return err
		}
		say("Released topic %s.", topic)
	}
	say("Asked to %s %d letters. The relay that holds the slot carries that out.", request, len(ids))
	return nil
}

func (a *app) parkCommand() *cobra.Command {
	var topic string
	cmd := &cobra.Command{
		Use:     "park --topic TOPIC",
		Short:   "Divert one topic's events into the table, in order, so that the other topics flow",
		Example: "  walpost dead-letters park --topic outbox.event.audit\n  walpost dead-letters retry --topic outbox.event.audit   # releases it",
	}
	cmd.Flags().StringVar(&topic, "topic", "", "the `TOPIC` to divert")
	_ = cmd.MarkFlagRequired("topic")
	return a.job(cmd, func(ctx context.Context, _ []string) error {
		if err := sink.CheckTopic(topic); err != nil {
			return fault.New(fault.Usage, "%w", err)
		}
		letterStore, err := a.letters(ctx, store.Writable)
		if err != nil {
			return err
		}
		if found, err := letterStore.SetParked(ctx, topic, true); err != nil {
			return err
		} else if !found {
			return fault.New(fault.Setup, "the slot's first start has not finished, so no topic can be parked yet").
				Fix("start the relay, and repeat this command once it streams; if its backfill waits for the topic, create the topic or grant access to it")
		}
		say("Topic %s is parked. Release it with `walpost dead-letters retry --topic %[1]s`.", topic)
		return a.warnIfTopicUnknown(ctx, letterStore, topic)
	})
}

// warnIfTopicUnknown warns if nothing shows that the slot has events for the topic. That is
// no error: a topic may be parked before its first event, and the outbox may keep no rows.
func (a *app) warnIfTopicUnknown(ctx context.Context, letterStore *deadletter.Store, topic string) error {
	letters, err := letterStore.List(ctx, deadletter.Selection{Topic: topic}, 1)
	if err != nil || len(letters) > 0 {
		return err
	}
	v, err := a.source.Survey(ctx, nil)
	if err != nil {
		return err
	}
	knownTopics := v.KnownTopics(ctx)
	// Format 1 stores no positions, and the sample of rows is then the only evidence.
	var positions sink.Positions
	if stored, err := v.Store().ReadBrokerPositions(ctx); err == nil && json.Unmarshal(stored, &positions) == nil {
		knownTopics = slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(knownTopics, maps.Keys(positions.Topics)))))
	}
	if slices.Contains(knownTopics, topic) {
		return nil
	}
	const maxListedTopics = 20
	warning := fault.New(fault.Usage, "no recent event or dead letter has topic %q; %d topics are known: %q",
		topic, len(knownTopics), knownTopics[:min(len(knownTopics), maxListedTopics)]).
		Fix("if the name is misspelled, run `walpost dead-letters retry --topic %s`, and park the correct topic", topic)
	fmt.Fprintln(os.Stderr, "warning:", printable.Text(fault.Explain(warning)))
	return nil
}
