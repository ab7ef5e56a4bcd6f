package chaos

import (
	"reflect"
	"testing"
)

func TestParseRemedy(t *testing.T) {
	const alternative = ", or `walpost recover --accept-gap` to go on without them"
	for fix, expected := range map[string]remedy{
		"run `walpost recover --resend` to send the rows" + alternative: {commands: [][]string{{"recover", "--resend"}}},
		"run `walpost verify --record`, then `walpost recover --resend --missing`" + alternative: {
			commands: [][]string{{"verify", "--record"}, {"recover", "--resend", "--missing"}},
		},
		`ALTER PUBLICATION "p" DROP TABLE t; ALTER TABLE t SET LOGGED; Then run ` + "`walpost recover --resend`" + alternative: {
			statements: []string{`ALTER PUBLICATION "p" DROP TABLE t;`, "ALTER TABLE t SET LOGGED;"},
			commands:   [][]string{{"recover", "--resend"}},
		},
		"run `walpost recover --accept-gap`": {},
		"":                                   {},
	} {
		actual, err := parseRemedy(fix)
		if !reflect.DeepEqual(actual, expected) || (err != nil) != (expected.commands == nil) {
			t.Errorf("parseRemedy(%q) = %q, %v; expected %q", fix, actual, err, expected)
		}
	}
}
