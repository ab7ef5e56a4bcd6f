package config

import "time"

// Cleanup removes delivered rows from the outbox. It is off while Retain is 0.
type Cleanup struct {
	Retain time.Duration `yaml:"retain,omitempty"`
	// Archive is the table that receives the removed rows; {table} stands for the outbox's name.
	Archive string `yaml:"archive,omitempty"`
	// DropPartitions drops a time partition whole instead of deleting its rows.
	DropPartitions bool `yaml:"drop_partitions,omitempty"`
}

func (c *Cleanup) validate(m *mistakes) {
	m.unless(c.Retain >= 0, "cleanup.retain must not be negative")
	m.unless(c.Retain != 0 || c.Archive == "" && !c.DropPartitions, "cleanup is off without cleanup.retain; set it to an age such as 24h")
	m.unless(c.Archive == "" || !c.DropPartitions, "give cleanup.archive or cleanup.drop_partitions, not both: a dropped partition is not archived")
}
