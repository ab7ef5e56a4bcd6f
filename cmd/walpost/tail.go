package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/printable"
	"github.com/walpost/walpost/internal/record"
	"github.com/walpost/walpost/internal/relay"
	"github.com/walpost/walpost/internal/source"
	"github.com/walpost/walpost/sink"
)

var errEnough = errors.New("enough records")

func (a *app) tailCommand() *cobra.Command {
	var asJSON bool
	var count uint
	cmd := &cobra.Command{
		Use:   "tail",
		Short: "Print new events as the records they would become; needs no Kafka",
		Long: `Print new events as the records they would become.

It reads from a temporary slot, so it does not disturb a running relay and leaves
nothing behind. The publication must exist: see walpost init.`,
		Example: `  walpost tail --postgres postgres://app@db/shop
  walpost tail --config walpost.yaml --json --count 10`,
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON object a line")
	cmd.Flags().UintVarP(&count, "count", "n", 0, "stop after `N` records")
	return a.job(cmd, func(ctx context.Context, _ []string) error {
		printed := uint(0)
		err := relay.Tail{
			Started: func(v *source.Survey) { a.log.Info("waiting for events", "tables", fmt.Sprint(v.Tables())) },
			Event: func(_ *decoder.Envelope, event *record.Event, unbuilt error) error {
				if err := printEvent(event, unbuilt, asJSON); err != nil {
					return err
				}
				if printed++; printed == count {
					return errEnough
				}
				return nil
			},
		}.Run(ctx, a.source)
		if errors.Is(err, errEnough) || ctx.Err() != nil {
			return nil
		}
		return err
	})
}

// jsonBytes prints as null, a string or, if it is not UTF-8, {"base64": ...}.
type jsonBytes []byte

func (b jsonBytes) MarshalJSON() ([]byte, error) {
	switch {
	case b == nil:
		return []byte("null"), nil
	case utf8.Valid(b):
		return json.Marshal(string(b))
	}
	return json.Marshal(map[string][]byte{"base64": b})
}

func (b jsonBytes) String() string {
	if b == nil {
		return "(null)"
	}
	return printable.Line(string(b))
}

type jsonRecord struct {
	Topic      string         `json:"topic"`
	Partition  *int32         `json:"partition,omitempty"`
	Key        jsonBytes      `json:"key"`
	Headers    [][2]jsonBytes `json:"headers"`
	Value      jsonBytes      `json:"value"`
	DeadLetter string         `json:"dead_letter,omitempty"`
}

func printEvent(event *record.Event, unbuilt error, asJSON bool) error {
	r := jsonRecord{Topic: event.Topic, Key: event.Key, Value: event.Value}
	if event.Partition != sink.ByKey {
		r.Partition = &event.Partition
	}
	for _, h := range event.Headers {
		r.Headers = append(r.Headers, [2]jsonBytes{h.Key, h.Value})
	}
	if unbuilt != nil {
		r.DeadLetter = fmt.Sprintf("event %q: %s", event.ID, record.InFull(unbuilt))
	}
	if asJSON {
		return printable.WriteJSON(os.Stdout, r, "")
	}
	var text strings.Builder
	fmt.Fprintf(&text, "%s  key=%s", r.Topic, r.Key)
	if r.Partition != nil {
		fmt.Fprintf(&text, "  partition=%d", *r.Partition)
	}
	for _, h := range r.Headers {
		fmt.Fprintf(&text, "  %s=%s", h[0], h[1])
	}
	if unbuilt != nil {
		fmt.Fprintf(&text, "\n  would be a dead letter: %s\n", printable.Line(r.DeadLetter))
	} else {
		fmt.Fprintf(&text, "\n  %s\n", r.Value)
	}
	_, err := os.Stdout.WriteString(text.String())
	return err
}
