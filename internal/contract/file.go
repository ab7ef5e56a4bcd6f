package contract

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/walpost/walpost/internal/config"
)

// readSchemaFile returns the same text whichever system saved the file, because
// some registries tell schemas apart by their bytes.
func readSchemaFile(path string) (string, error) {
	data, err := config.ReadFile(path)
	if err != nil {
		return "", err
	}
	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(data))
	if err != nil || !utf8.ValidString(text) {
		return "", fmt.Errorf("%s is not UTF-8; save it as that", path)
	}
	return strings.ReplaceAll(text, "\r\n", "\n"), nil
}

// parseSchema is parseJSON for text that may be quoted in an error.
func parseSchema(text string) (any, error) {
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal([]byte(text), new(json.RawMessage))); ok {
		return nil, fmt.Errorf("line %d is not JSON: %w", 1+strings.Count(text[:max(0, syntax.Offset-1)], "\n"), syntax)
	}
	return parseJSON([]byte(text))
}
