package printable

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestWriteJSONEscapesNonGraphicCharactersAndKeepsTheValue(t *testing.T) {
	const value = "é\x1b\x7f\u009b\u202e\U000e0001\\"
	var output strings.Builder
	if err := WriteJSON(&output, value, ""); err != nil {
		t.Fatal(err)
	}
	if expected := `"é\u001b\u007f\u009b\u202e\udb40\udc01\\"` + "\n"; output.String() != expected {
		t.Errorf("output is %q, expected %q", output.String(), expected)
	}
	var decoded string
	if err := json.Unmarshal([]byte(output.String()), &decoded); err != nil || decoded != value {
		t.Errorf("output decodes to %q (error %v), expected %q", decoded, err, value)
	}
}
