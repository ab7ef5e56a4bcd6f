package e2e

import (
	"fmt"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/walpost/walpost/internal/record"
	"github.com/walpost/walpost/test/rig"
)

// Postgres's conversion is what a row's text gets.
func TestMessageConversionMatchesPostgresForEveryCharacter(t *testing.T) {
	t.Parallel()
	pg := rig.StartPostgres(t, rig.PostgresOptions{})
	pg.Exec(`CREATE FUNCTION try_convert(content bytea, encoding name) RETURNS bytea LANGUAGE plpgsql AS
		'BEGIN RETURN convert(content, encoding, ''UTF8''); EXCEPTION WHEN data_exception THEN RETURN NULL; END'`)
	// Server encodings have the ids up to that of KOI8U.
	for _, encoding := range rig.Values[string](pg, `SELECT pg_encoding_to_char(id)::text FROM generate_series(1, pg_char_to_encoding('KOI8U')) id
		WHERE pg_encoding_to_char(id) NOT IN ('', 'UTF8', 'MULE_INTERNAL')`) {
		rows, _ := pg.Pool().Query(t.Context(), `
			WITH bytes AS (SELECT decode(to_hex(n), 'hex') AS b FROM generate_series(128, 255) n),
			sequences AS (
				SELECT b FROM bytes WHERE $1::text NOT LIKE 'EUC%'
				UNION ALL SELECT shift || x.b || y.b FROM bytes x, bytes y, unnest(ARRAY['', '\x8f']::bytea[]) shift
				WHERE $1 LIKE 'EUC%' AND y.b > '\xa0' AND (shift = '' OR $1 = 'EUC_JP'))
			SELECT b, try_convert(b, $1) FROM sequences`, encoding)
		var content, expected []byte
		var mismatches, refusals []string
		characterCount := 0
		_, err := pgx.ForEachRow(rows, []any{&content, &expected}, func() error {
			if expected == nil {
				return nil
			}
			characterCount++
			// A leading ideographic space keeps EUC content from being valid UTF-8.
			prefix, expectedPrefix := "", ""
			if len(content) > 1 {
				prefix, expectedPrefix = "\xa1\xa1", "\u3000"
			}
			actual, err := record.DecodeMessage(encoding, slices.Concat([]byte(prefix), content))
			if err != nil {
				refusals = append(refusals, fmt.Sprintf("%x", content))
			} else if string(actual) != expectedPrefix+string(expected) {
				mismatches = append(mismatches, fmt.Sprintf("%x:%+q/%+q", content, actual, expected))
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
		// x/text lacks two encodings, IBM's extensions of EUC_JP and one character of EUC_KR.
		expectedRefusals := map[string]int{"EUC_TW": characterCount, "EUC_JIS_2004": characterCount, "EUC_JP": 106, "EUC_KR": 1}[encoding]
		if characterCount == 0 || len(mismatches) > 0 || len(refusals) != expectedRefusals {
			t.Errorf("%s: %d characters, %d mismatches %.600s; %d refusals %.300s", encoding, characterCount, len(mismatches), fmt.Sprint(mismatches), len(refusals), fmt.Sprint(refusals))
		}
	}
}
