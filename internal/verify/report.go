package verify

// Finding is a number of rows, with a few of them as examples.
type Finding struct {
	Count    int64     `json:"count"`
	Examples []Example `json:"examples,omitempty"`
}

// Example names an event.
type Example struct {
	Topic string `json:"topic"`
	ID    string `json:"id"`
}

// Report puts each selected row in one class, from Matched to Unbuildable.
type Report struct {
	Rows int64 `json:"rows"`
	// Records counts all that the topics hold, with a kept row or without.
	Records int64 `json:"records"`

	Matched       int64   `json:"matched"`
	Missing       Finding `json:"missing"`
	Altered       Finding `json:"altered"`
	InFlight      Finding `json:"in_flight"`
	DeadLettered  Finding `json:"dead_lettered"`
	PastRetention Finding `json:"past_retention"`
	Compacted     Finding `json:"compacted"`
	// Unbuildable rows make no record with an id header under today's mapping.
	Unbuildable Finding `json:"unbuildable"`

	// Duplicate is the matched rows that Kafka holds more than once.
	Duplicate Finding `json:"duplicate"`
	// Recorded counts the matched rows that were added to the delivery log.
	Recorded int64         `json:"recorded"`
	Topics   []TopicReport `json:"topics"`
	// Notes say what limits the findings.
	Notes []string `json:"notes,omitempty"`
}

// TopicReport is one topic's share.
type TopicReport struct {
	Name    string `json:"name"`
	Exists  bool   `json:"exists"`
	Rows    int64  `json:"rows"`
	Records int64  `json:"records"`
	Missing int64  `json:"missing"`
	Altered int64  `json:"altered"`
}

// Compared counts the rows that Kafka ought to hold.
func (r *Report) Compared() int64 { return r.Matched + r.Missing.Count + r.Altered.Count }
