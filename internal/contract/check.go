package contract

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/walpost/walpost/internal/fault"
)

// CheckRegistry returns a fault for each schema that would make events wait: a file
// that the registry finds incompatible, and a schema that it lacks and will not be
// given. It changes nothing, and stops at an outage.
func (s *Set) CheckRegistry(ctx context.Context) (faults []error) {
	for _, e := range s.entries {
		var err error
		switch {
		case e.Subject == "":
		case e.File == "":
			_, err = e.ask(ctx, e.version)
		default:
			err = e.checkFile(ctx)
		}
		if err == nil {
			continue
		}
		if !slices.ContainsFunc(faults, func(known error) bool { return known.Error() == err.Error() }) {
			faults = append(faults, err)
		}
		if fault.KindOf(err) == fault.Outage {
			break
		}
	}
	return faults
}

func (e *entry) checkFile(ctx context.Context) error {
	client, err := e.registry.client()
	if err != nil {
		return err
	}
	// A registered file is in order, even if later versions have moved away from it.
	found, missing := e.lookUpFile(ctx, client)
	if missing == nil {
		return found.checkRules(e.Subject)
	}
	if !isMissing(missing) {
		return explain(missing, e.describeFile())
	}
	if err := e.checkInheritedRules(ctx, client); err != nil {
		return err
	}
	// Asked about all versions, a registry applies the subject's own rule, which may be
	// transitive. Older ones can compare with one version only.
	const allVersions = -2
	verbose := sr.WithParams(ctx, sr.Verbose)
	verdict, err := client.CheckCompatibility(verbose, e.Subject, allVersions, e.file)
	if status := statusOf(err); status == http.StatusNotFound || status == http.StatusMethodNotAllowed {
		verdict, err = client.CheckCompatibility(verbose, e.Subject, latest, e.file)
	}
	switch {
	case err != nil && !isMissing(err):
		return explain(err, e.describeFile())
	case err == nil && !verdict.Is:
		return incompatible(e.describeFile(), strings.Join(verdict.Messages, "; "))
	case !e.registry.Register:
		return explain(missing, e.describeFile())
	}
	return nil
}
