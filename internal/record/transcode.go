package record

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/japanese"
	"golang.org/x/text/encoding/korean"
	"golang.org/x/text/encoding/simplifiedchinese"

	"github.com/walpost/walpost/decoder"
)

// serverEncodings has Postgres's names as keys. x/text has no decoder for EUC_TW,
// EUC_JIS_2004 and MULE_INTERNAL.
var serverEncodings = map[string]encoding.Encoding{
	"LATIN1": charmap.ISO8859_1, "LATIN2": charmap.ISO8859_2, "LATIN3": charmap.ISO8859_3, "LATIN4": charmap.ISO8859_4,
	"LATIN5": charmap.ISO8859_9, "LATIN6": charmap.ISO8859_10, "LATIN7": charmap.ISO8859_13, "LATIN8": charmap.ISO8859_14,
	"LATIN9": charmap.ISO8859_15, "LATIN10": charmap.ISO8859_16,
	"ISO_8859_5": charmap.ISO8859_5, "ISO_8859_6": charmap.ISO8859_6, "ISO_8859_7": charmap.ISO8859_7, "ISO_8859_8": charmap.ISO8859_8,
	"WIN866": charmap.CodePage866, "WIN874": charmap.Windows874, "WIN1250": charmap.Windows1250, "WIN1251": charmap.Windows1251,
	"WIN1252": charmap.Windows1252, "WIN1253": charmap.Windows1253, "WIN1254": charmap.Windows1254, "WIN1255": charmap.Windows1255,
	"WIN1256": charmap.Windows1256, "WIN1257": charmap.Windows1257, "WIN1258": charmap.Windows1258,
	"KOI8R": charmap.KOI8R, "KOI8U": charmap.KOI8U,
	"EUC_JP": japanese.EUCJP, "EUC_KR": korean.EUCKR, "EUC_CN": simplifiedchinese.GBK,
}

// corrections replaces the characters for which x/text's tables differ from Postgres's.
var corrections = map[string]*strings.Replacer{
	"EUC_JP": strings.NewReplacer("\u00a6", "\uffe4"),
	"EUC_CN": strings.NewReplacer("\u00b7", "\u30fb", "\u2014", "\u2015"),
	"KOI8U":  strings.NewReplacer("\u045e", "\u255d", "\u040e", "\u256c"),
}

// Transcoder is a Builder that converts the content of logical messages to UTF-8.
// pgoutput converts column values and a message's prefix, but not its content.
type Transcoder struct {
	Builder
	// Encoding is the database's server_encoding.
	Encoding string
}

// Bind implements Builder. It returns a table's mapping unwrapped.
func (t Transcoder) Bind(ctx context.Context, rel *decoder.Relation) (Mapping, error) {
	mapping, err := t.Builder.Bind(ctx, rel)
	if err != nil || !rel.IsMessages() {
		return mapping, err
	}
	return &transcodingMapping{Mapping: mapping, encoding: t.Encoding}, nil
}

type transcodingMapping struct {
	Mapping
	encoding string
	// converted is a copy, so a dead letter stores the original bytes and its retry converts them once.
	converted decoder.Envelope
	values    [2][]byte
}

func (m *transcodingMapping) Build(env *decoder.Envelope, event *Event) error {
	content, decodeErr := DecodeMessage(m.encoding, env.Values[1])
	m.converted, m.values = *env, [2][]byte{env.Values[0], content}
	m.converted.Values = m.values[:]
	// Even after decodeErr, the inner mapping filters by prefix and sets the id, topic and key.
	if err := m.Mapping.Build(&m.converted, event); decodeErr == nil || event.Skip {
		return err
	}
	return decodeErr
}

// DecodeMessage returns a logical message's content in UTF-8. With an error, it returns
// the content converted as far as possible, from which the dead letter takes its key.
//
// The WAL does not record whether the content was text, which is in serverEncoding, or
// bytea, which for JSON is UTF-8. So valid UTF-8 is returned unchanged. Short EUC text is
// often valid UTF-8 too, so content that is valid in both is an error there.
func DecodeMessage(serverEncoding string, content []byte) ([]byte, error) {
	const remedy = `emit it with \u escapes for non-ASCII characters`
	isUTF8 := utf8.Valid(content)
	charset := serverEncodings[serverEncoding]
	_, isSingleByte := charset.(*charmap.Charmap)
	switch {
	case isUTF8 && (isSingleByte || utf8.RuneCount(content) == len(content) || !isEUC(content)):
		return content, nil
	case isUTF8:
		return content, fmt.Errorf("the message is valid both as UTF-8 and as server_encoding %s; %s", serverEncoding, remedy)
	case charset == nil:
		return content, fmt.Errorf("walpost cannot convert messages from server_encoding %s to UTF-8; %s", serverEncoding, remedy)
	}
	converted := convertToUTF8(serverEncoding, content)
	if bytes.ContainsRune(converted, utf8.RuneError) || !isSingleByte && !isEUC(content) {
		return converted, fmt.Errorf("the message has a byte sequence that walpost cannot convert from server_encoding %s to UTF-8; %s", serverEncoding, remedy)
	}
	return converted, nil
}

// convertToUTF8 replaces what it cannot convert by U+FFFD, which none of serverEncodings has.
func convertToUTF8(serverEncoding string, content []byte) (converted []byte) {
	if table, ok := serverEncodings[serverEncoding].(*charmap.Charmap); ok {
		converted = make([]byte, 0, len(content)+len(content)/2)
		for _, b := range content {
			r := table.DecodeByte(b)
			if r == utf8.RuneError && b < 0xA0 && !strings.HasPrefix(serverEncoding, "WIN") {
				r = rune(b) // x/text omits the C1 control characters of ISO 8859
			}
			converted = utf8.AppendRune(converted, r)
		}
	} else {
		converted, _ = serverEncodings[serverEncoding].NewDecoder().Bytes(content) // decoders replace, and never fail
	}
	if replacer := corrections[serverEncoding]; replacer != nil {
		return []byte(replacer.Replace(string(converted)))
	}
	return converted
}

// isEUC reports whether content consists of ASCII and of EUC's multibyte sequences: two bytes
// from 0xA1, or a single shift (0x8E, 0x8F) followed by one or two such bytes.
func isEUC(content []byte) bool {
	for i := 0; i < len(content); i++ {
		lead := content[i]
		if lead < utf8.RuneSelf {
			continue
		}
		if lead == 0x8F {
			i++
		} else if lead != 0x8E && lead < 0xA1 {
			return false
		}
		if i++; i >= len(content) || content[i] < 0xA1 {
			return false
		}
	}
	return true
}
