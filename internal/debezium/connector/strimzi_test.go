package connector

import (
	"strings"
	"testing"
)

func TestAMistakeInAManifestIsNamedWithoutItsValue(t *testing.T) {
	for spec, want := range map[string]string{
		"config: hunter2":                   "line 3",
		"config: {password: *hunter2}":      "line 3",
		"config: {password: !!int hunter2}": "!! tag",
	} {
		_, err := parseStrimzi([]byte("kind: KafkaConnector\nspec:\n  " + spec))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gave %v", spec, err)
		}
	}
}
