package source

import "cmp"

// SlotStates lists what SlotState returns: Postgres's wal_status, and one more. Pollers have no slot to report on.
var SlotStates = []string{"reserved", "extended", "unreserved", "lost", "missing"}

// SlotState returns the slot's state. It is "lost" whatever invalidated the slot.
func (v *Survey) SlotState() string {
	switch {
	case v.Slotless():
		return "polled"
	case v.Slot == nil:
		return "missing"
	case v.Slot.Invalid != "":
		return "lost"
	}
	// A slot has no wal_status for a moment while it is made.
	return cmp.Or(v.Slot.WALStatus, "reserved")
}
