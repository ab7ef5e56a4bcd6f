package contract

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/walpost/walpost/internal/fault"
)

// registeredSchema is one version of a subject. It replaces sr's rule set, which
// drops encodingRules and enableAt.
type registeredSchema struct {
	sr.SubjectSchema
	RuleSet ruleSet `json:"ruleSet"`
}

// ruleSet omits migrationRules, which only deserializers execute.
type ruleSet struct {
	DomainRules   []rule `json:"domainRules"`
	EncodingRules []rule `json:"encodingRules"`
	EnableAt      string `json:"enableAt"`
}

type rule struct {
	Name     string `json:"name"`
	Type     string `json:"type"`
	Mode     string `json:"mode"`
	Disabled bool   `json:"disabled"`
}

// errWriteRule is wrapped by the fault about a rule that a serializer must execute.
var errWriteRule = errors.New("walpost cannot execute schema rules")

// checkRules fails if Confluent's serializer would execute one of the schema's rules.
// An unknown mode or enableAt value counts as executed. Like that serializer, callers
// ignore the rules of referenced schemas.
func (s registeredSchema) checkRules(subject string) error {
	if slices.Contains([]string{"NONE", "GATEWAY", "SERVER"}, s.RuleSet.EnableAt) {
		return nil
	}
	for _, r := range slices.Concat(s.RuleSet.DomainRules, s.RuleSet.EncodingRules) {
		if !r.Disabled && !slices.Contains([]string{"READ", "UPGRADE", "DOWNGRADE", "UPDOWN"}, r.Mode) {
			return fault.New(fault.Setup, "%s has write rule %.80q of type %.80q, and %w", describe(subject, s.Version), r.Name, r.Type, errWriteRule).
				Fix("use a version without an enabled write rule, or serialize these events in the application, " +
					"remove their entry from contracts.schemas and set contracts.unlisted: pass; events wait until then")
		}
	}
	return nil
}

// fetchVersion is sr's SchemaByVersion, with the complete rule set.
func fetchVersion(ctx context.Context, client *sr.Client, subject string, version int) (found registeredSchema, err error) {
	segment := strconv.Itoa(version)
	if version == latest {
		segment = "latest"
	}
	err = client.Do(ctx, http.MethodGet, "/subjects/"+url.PathEscape(subject)+"/versions/"+segment, nil, &found)
	return found, err
}

// lookUpFile is sr's LookupSchema for the entry's file, with the complete rule set.
func (e *entry) lookUpFile(ctx context.Context, client *sr.Client) (found registeredSchema, err error) {
	err = client.Do(ctx, http.MethodPost, "/subjects/"+url.PathEscape(e.Subject), e.file, &found)
	return found, err
}

// checkInheritedRules is for a file that is not registered: a new version inherits
// the rule set of the subject's latest version.
func (e *entry) checkInheritedRules(ctx context.Context, client *sr.Client) error {
	found, err := fetchVersion(ctx, client, e.Subject, latest)
	if isMissing(err) {
		return nil
	} else if err != nil {
		return explain(err, describe(e.Subject, latest))
	}
	return found.checkRules(e.Subject)
}
