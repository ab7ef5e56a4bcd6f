package record

import (
	"errors"
	"strings"
)

// Private is a Build error whose full text has member names from the payload, which may
// be personal data. Error leaves them out, so it is fit for the log and for HTTP.
type Private struct{ Masked, Full string }

func (p Private) Error() string { return p.Masked }

// InFull returns an error's text for a reader who may see the row itself.
func InFull(err error) string {
	if p, ok := errors.AsType[Private](err); ok {
		return strings.Replace(err.Error(), p.Masked, p.Full, 1)
	}
	return err.Error()
}
