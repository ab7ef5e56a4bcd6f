package contract

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/fault"
)

const (
	longestAnswer  = 8 << 20
	mostReferences = 100
)

type registry struct {
	config.Registry
	readOnly bool
	// failed is when a refresh last failed. All subjects share it, or a silent
	// registry would cost the stream one timeout for each.
	failed atomic.Pointer[time.Time]
}

func newRegistry(conf config.Registry) *registry {
	conf.Timeout, conf.Refresh = cmp.Or(conf.Timeout, 5*time.Second), cmp.Or(conf.Refresh, time.Minute)
	return &registry{Registry: conf}
}

func (r *registry) refreshDue(fetched time.Time) bool {
	failed := r.failed.Load()
	return time.Since(fetched) >= r.Refresh && (failed == nil || time.Since(*failed) >= max(r.Refresh, 10*r.Timeout))
}

func (r *registry) pauseRefreshes() { r.failed.Store(new(time.Now())) }

// client reads the secrets and certificates as they are now. Look-ups are rare,
// so it keeps no connection and needs no closing.
func (r *registry) client() (*sr.Client, error) {
	tls, err := r.TLS.Load()
	if err != nil {
		return nil, fault.New(fault.Setup, "contracts.registry.tls: %w", err).Fix("point its ca_file, cert_file and key_file at readable PEM files")
	}
	opts := []sr.ClientOpt{sr.URLs(r.URL...), sr.UserAgent("walpost"), sr.HTTPClient(&http.Client{
		Timeout:   r.Timeout,
		Transport: boundedTransport{&http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: tls, DisableKeepAlives: true}},
		// The login goes to the configured addresses alone.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	})}
	secret, err := config.Secret(r.Password, cmp.Or(r.PasswordFile, r.TokenFile))
	switch {
	case err != nil:
		return nil, err
	case r.Username != "":
		opts = append(opts, sr.BasicAuth(r.Username, secret))
	case r.TokenFile != "":
		opts = append(opts, sr.BearerToken(secret))
	}
	return sr.NewClient(opts...)
}

// boundedTransport limits answers, which sr reads whole.
type boundedTransport struct{ *http.Transport }

func (t boundedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.Transport.RoundTrip(request)
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, longestAnswer)
	}
	return response, err
}

// locate finds an entry's file under its subject, and registers it if that is allowed.
func (e *entry) locate(ctx context.Context, client *sr.Client) (registeredSchema, error) {
	found, err := e.lookUpFile(ctx, client)
	if e.registry.Register && isMissing(err) {
		if e.registry.readOnly {
			return found, fault.New(fault.Setup, "%s is not registered yet", e.describeFile()).
				Fix("register it, or let `walpost run` do so with its first event")
		}
		if err := e.checkInheritedRules(ctx, client); err != nil {
			return found, err
		}
		// Versions are numbered in the order of the files, whichever is needed first.
		if e.previous != nil {
			if _, err := e.previous.locate(ctx, client); err != nil {
				return found, err
			}
		}
		if _, err = client.RegisterSchema(ctx, e.Subject, e.file, -1, -1); err == nil {
			found, err = e.lookUpFile(ctx, client)
		}
	}
	if err != nil {
		return found, explain(err, e.describeFile())
	}
	return found, nil
}

func (e *entry) describeFile() string { return fmt.Sprintf("%s under subject %q", e.File, e.Subject) }

// qualifySubject puts a subject that has no context prefix, such as ":.eu:", in the context of parent.
func qualifySubject(parent, subject string) string {
	rest, parentHasContext := strings.CutPrefix(parent, ":.")
	name, _, _ := strings.Cut(rest, ":")
	if !parentHasContext || name == "" || strings.HasPrefix(subject, ":.") {
		return subject
	}
	return ":." + name + ":" + subject
}

// addReferences fetches the references of parent, which was requested under subject, each
// after its own references. As in Confluent's client, the first reference of each name wins.
func (s *schemaSource) addReferences(ctx context.Context, client *sr.Client, subject string, parent registeredSchema, seen map[string]bool) error {
	if s.Type == sr.TypeProtobuf {
		return nil // its text is never compiled
	}
	// The response names the context that an alias or the registry's URL selected.
	subject = qualifySubject(subject, cmp.Or(parent.Subject, subject))
	for _, ref := range parent.References {
		if seen[ref.Name] {
			continue
		}
		ref.Subject = qualifySubject(subject, ref.Subject)
		if seen[ref.Name] = true; len(seen) > mostReferences {
			return fault.New(fault.Setup, "a schema refers to more than %d others, among them subject %q", mostReferences, ref.Subject).
				Fix("register a version that has fewer references")
		}
		found, err := fetchVersion(ctx, client, ref.Subject, ref.Version)
		if isMissing(err) {
			// Not errMissing, which would pass for the lack of the version that a row declares.
			return fault.New(fault.Setup, "a schema refers to %s, which the schema registry does not have", describe(ref.Subject, ref.Version)).
				Fix("restore it in the registry; events wait until then")
		} else if err != nil {
			return explain(err, describe(ref.Subject, ref.Version))
		}
		if err := s.addReferences(ctx, client, ref.Subject, found, seen); err != nil {
			return err
		}
		s.references = append(s.references, reference{ref.Name, found.Schema.Schema})
	}
	return nil
}

// statusOf returns the HTTP status of a refusal, and 0 for any other error.
func statusOf(err error) int {
	if refusal, ok := errors.AsType[*sr.ResponseError](err); ok {
		return refusal.StatusCode
	}
	return 0
}

// isMissing tells a registry's "no such subject, version or schema" from the 404 of
// a wrong path, which has none of its codes.
func isMissing(err error) bool {
	refusal, ok := errors.AsType[*sr.ResponseError](err)
	return ok && refusal.StatusCode == http.StatusNotFound && refusal.ErrorCode/100 == http.StatusNotFound
}

// errMissing begins the message of a fault about the very schema that was asked for.
var errMissing = errors.New("the schema registry does not have")

// explain turns the failure of a request about a schema into a fault. It quotes the
// answer only where that is about the schema: a proxy's page may echo the login.
func explain(err error, schema string) error {
	refusal, answered := errors.AsType[*sr.ResponseError](err)
	if !answered {
		return fault.New(fault.Outage, "the schema registry does not answer for %s: %w", schema, err).
			Fix("start the registry, or correct contracts.registry.url; events wait until then")
	}
	switch status := refusal.StatusCode; status {
	case http.StatusUnauthorized, http.StatusForbidden:
		return fault.New(fault.Setup, "the schema registry refuses the login (HTTP %d) for %s", status, schema).
			Fix("correct the login in contracts.registry, or grant it access to the subject")
	case http.StatusNotFound:
		if !isMissing(err) {
			return fault.New(fault.Setup, "contracts.registry.url is no schema registry: it answers a plain HTTP 404 for %s", schema).
				Fix("give the root of the Confluent-compatible API; Apicurio's is under /apis/ccompat/")
		}
		return fault.New(fault.Setup, "%w %s", errMissing, schema).
			Fix("register it, or give it a file and set contracts.registry.register: true")
	case http.StatusConflict:
		return incompatible(schema, refusal.Message)
	case http.StatusUnprocessableEntity:
		return fault.New(fault.Setup, "the schema registry refuses %s: %.300s", schema, refusal.Message).
			Fix("correct the schema, or the subject's mode in the registry")
	default:
		return fault.New(fault.Outage, "the schema registry answers HTTP %d for %s", status, schema).
			Fix("see the registry's log, and check contracts.registry.url; events wait until then")
	}
}

func incompatible(schema, reason string) error {
	return fault.New(fault.Setup, "the schema registry finds %s incompatible: %.500s", schema, cmp.Or(strings.Join(strings.Fields(reason), " "), "it gives no reason")).
		Fix("change the file so that it keeps the subject's compatibility rule, or give it a new subject")
}
