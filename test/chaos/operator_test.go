package chaos

import "testing"

// TestActionSchedules runs each kind of action once.
func TestActionSchedules(t *testing.T) {
	kafka := StartActionKafka(t)
	for _, schedule := range []ActionSchedule{OperatorSchedule, MaintenanceSchedule} {
		t.Run(schedule.Name, func(t *testing.T) {
			report := RunActions(t, kafka, ActionOptions{Schedule: schedule, Seed: 1, ActionCount: len(schedule.actions)})
			t.Logf("\n%s", report)
			for _, l := range report.Layouts {
				if !l.Failed && schedule.allowGaps && l.RemedyCount == 0 {
					t.Errorf("layout %s needed no remedy, so its actions were not harmful", l.Name)
				}
			}
		})
	}
}
