package status

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/walpost/walpost/internal/printable"
)

// String is the report as one screen.
func (r *Report) String() string {
	var text strings.Builder
	row := func(name, value string) { fmt.Fprintf(&text, "%-13s %s\n", name, indentLines(value, 14)) }
	fmt.Fprintf(&text, "%s: %s\n", strings.ToUpper(strings.ReplaceAll(string(r.Verdict), "_", " ")), printable.Line(r.Summary))
	if r.Verdict != Unknown {
		text.WriteString("\n")
		row("Slot", r.slotLine())
		row("Relay", r.relayLine())
	}
	if r.Slot.State == "polled" {
		row("Lag", r.lagLine())
	}
	if r.Slot.ConfirmedLSN != "" && r.Slot.State != "lost" {
		row("Lag", r.lagLine())
		row("Backlog", r.backlogLine())
		row("WAL kept", fmt.Sprintf("%s; the server writes %s/s", size(r.Slot.RetainedBytes), size(int64(r.Trend.WALBytesPerSecond))))
		row("Headroom", r.headroomLine())
	}
	if d := r.DeadLetters; d != nil {
		line := fmt.Sprintf("%d dead, %d parked", d.Dead, d.Parked)
		if len(d.ParkedTopics) > 0 {
			line += "; parked topics: " + strings.Join(d.ParkedTopics, ", ")
		}
		row("Dead letters", line)
	}
	if r.Rows != nil {
		row("Unsent rows", fmt.Sprintf("%d undelivered, %d skipped", r.Rows.Undelivered, r.Rows.Skipped))
	}
	for _, c := range r.Causes {
		fmt.Fprintf(&text, "\n%s: %s\n  fix: %s\n", printable.Line(c.Kind), indentLines(c.Cause, 4), indentLines(c.Fix, 7))
	}
	return text.String()
}

// indentLines escapes text for a terminal, and indents each line after the first by width spaces.
func indentLines(text string, width int) string {
	text = printable.Text(strings.ReplaceAll(strings.TrimRight(text, "\n"), "\t", "  "))
	return strings.ReplaceAll(text, "\n", "\n"+strings.Repeat(" ", width))
}

func (r *Report) slotLine() string {
	line := fmt.Sprintf("%s in database %s: %s", r.Slot.Name, r.Slot.Database, r.Slot.State)
	if r.Slot.Active {
		line += fmt.Sprintf(", held by pid %d", r.Slot.ActivePID)
	}
	return line
}

func (r *Report) relayLine() string {
	if r.Relay == nil {
		return "none of this slot answers on " + r.listen
	}
	line := fmt.Sprintf("%s on %s, ", r.Relay.Role, r.Relay.Address)
	if !r.Relay.Ready {
		line += "not "
	}
	line += "ready"
	if rate := r.Trend.EventsPerSecond; rate != nil {
		line += fmt.Sprintf(", %s events/s", humanize.CommafWithDigits(*rate, 1))
	}
	if r.Relay.BackfillRows > 0 {
		line += fmt.Sprintf(", %s of %s rows sent", humanize.Comma(r.Relay.BackfillSent), humanize.Comma(r.Relay.BackfillRows))
	}
	return line
}

func (r *Report) lagLine() string {
	switch {
	case r.LagSeconds == nil:
		return "unknown: " + r.whyNoLag
	case *r.LagSeconds == 0:
		return "none"
	}
	return span(*r.LagSeconds) + " since the oldest undelivered event committed"
}

func (r *Report) backlogLine() string {
	line := size(r.Slot.LagBytes) + " of WAL"
	if r.Relay != nil && r.Relay.PendingEvents > 0 {
		line += fmt.Sprintf(" (%s events read and waiting)", humanize.Comma(r.Relay.PendingEvents))
	}
	switch change := size(int64(math.Abs(r.Trend.LagBytesPerSecond))); {
	case r.Verdict == OK || r.Slot.LagBytes == 0:
		return line // what a working relay has in flight is noise, not a trend
	case r.Trend.CatchUpSeconds != nil:
		return fmt.Sprintf("%s, shrinking by %s/s, caught up in %s", line, change, span(*r.Trend.CatchUpSeconds))
	case r.Trend.LagBytesPerSecond > 0:
		return fmt.Sprintf("%s, growing by %s/s", line, change)
	}
	return line + ", steady"
}

func (r *Report) headroomLine() string {
	if r.Slot.HeadroomBytes == nil {
		return "only the disk: max_slot_wal_keep_size is unlimited"
	}
	line := size(*r.Slot.HeadroomBytes) + " before the slot is invalidated"
	if left := r.Trend.HeadroomSeconds; left != nil {
		line += ", or " + span(*left) + " of a stall at this rate"
	}
	return line
}

func size(bytes int64) string { return humanize.Bytes(uint64(max(bytes, 0))) }

func span(seconds float64) string {
	const day = 24 * 60 * 60
	switch d := time.Duration(min(seconds, 2*day) * float64(time.Second)); {
	case seconds >= 2*day:
		return humanize.Comma(int64(seconds/day)) + " days"
	case d < time.Second:
		return d.Round(time.Millisecond).String()
	default:
		return d.Round(time.Second).String()
	}
}
