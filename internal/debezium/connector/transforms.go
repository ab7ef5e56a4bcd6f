package connector

import (
	"strings"

	"github.com/walpost/walpost/internal/debezium"
	"github.com/walpost/walpost/internal/debezium/connect"
)

const (
	eventRouter    = "io.debezium.transforms.outbox.EventRouter"
	messageDecoder = "io.debezium.connector.postgresql.transforms.DecodeLogicalDecodingMessageContent"
)

// transforms accepts one router, and before it at most one decoder of logical messages.
func (r *reader) transforms(o *debezium.Options) {
	prefixes, messages := r.filter("message.prefix"), []byte(o.TopicPrefix+".message")
	for _, alias := range r.list("transforms") {
		prefix := "transforms." + alias + "."
		r.accept(prefix, "plugin.version")
		switch class := r.text(prefix+"type", ""); {
		case isClass(class, eventRouter) && r.router == "":
			r.router, o.Router = prefix, r.routerOptions(prefix)
		case isClass(class, messageDecoder) && r.router == "" && o.Messages == nil:
			o.Messages = &debezium.Messages{KeepNulls: r.flag(prefix+"fields.null.include", false), MergeRecursively: r.mergesRecursively(), Prefixes: prefixes}
			if !r.predicate(prefix).Admits(messages) {
				r.fail(prefix+"predicate", "keeps logical messages from being decoded")
			}
		case class == "":
			r.fail(prefix+"type", "is missing")
		default:
			r.fail(prefix+"type", "%s is refused here; walpost runs one EventRouter, "+
				"and before it DecodeLogicalDecodingMessageContent", class)
		}
	}
	switch {
	case r.router == "":
		r.fail("transforms", "names no %s; walpost sends outbox events, not change events", eventRouter)
	case o.Messages == nil:
	case o.Types.Binary != "bytes":
		r.fail("binary.handling.mode", "must be bytes for logical messages to be decoded")
	case !o.Router.Confined.Admits(messages):
		r.fail(r.router+"predicate", "keeps decoded messages from the router")
	}
}

func (r *reader) routerOptions(prefix string) debezium.Router {
	o := debezium.Router{
		ID:            r.text(prefix+"table.field.event.id", "id"),
		Key:           r.text(prefix+"table.field.event.key", "aggregateid"),
		Payload:       r.text(prefix+"table.field.event.payload", "payload"),
		Route:         r.text(prefix+"route.by.field", "aggregatetype"),
		Timestamp:     r.text(prefix+"table.field.event.timestamp", ""),
		SchemaVersion: r.text(prefix+"table.field.event.schema.version", ""),
		Placements:    r.placements(prefix + "table.fields.additional.placement"),
		Tombstones:    r.flag(prefix+"route.tombstone.on.empty.payload", false),
		Confined:      r.predicate(prefix),
	}
	// The option was renamed in Debezium 3.6.
	strict := r.flag(prefix+"table.fields.additional.error.on.missing", true)
	o.SkipMissing = r.choice(prefix+"table.field.additional.missing", "error", "ignore") == "ignore" || !strict

	expansion := connect.Expansion{
		KeepNulls:        r.choice(prefix+"table.json.payload.null.behavior", "ignore", "optional_bytes") != "ignore",
		KeepEmptyArrays:  r.choice(prefix+"table.json.payload.empty.array.behavior", "ignore", "optional_string") != "ignore",
		MergeRecursively: r.mergesRecursively(),
	}
	if r.flag(prefix+"table.expand.json.payload", false) {
		o.Expansion = &expansion
	}
	var err error
	o.Topic, err = debezium.NewRename(
		r.text(prefix+"route.topic.regex", "(?<routedByValue>.*)"),
		r.text(prefix+"route.topic.replacement", "outbox.event.${routedByValue}"))
	if err != nil {
		r.fail(prefix+"route.topic.regex", "%v", err)
	}
	r.choice(prefix+"field.name.adjustment.mode", "none")
	r.accept(prefix, "table.field.event.type",
		"tracing.span.context.field", "tracing.span.context.format", "tracing.operation.name", "tracing.with.context.field.only")
	return o
}

func (r *reader) placements(key string) (list []debezium.Placement) {
	inEnvelope := map[string]bool{"payload": true}
	for _, entry := range r.list(key) {
		parts := strings.Split(strings.TrimRight(entry, ":"), ":")
		if len(parts) != 2 && len(parts) != 3 {
			r.fail(key, "%q is not COLUMN:PLACE or COLUMN:PLACE:ALIAS", entry)
			continue
		}
		p := debezium.Placement{
			Column: strings.TrimSpace(parts[0]),
			Place:  debezium.Place(strings.ToLower(strings.TrimSpace(parts[1]))),
		}
		if p.Alias = p.Column; len(parts) == 3 {
			p.Alias = strings.TrimSpace(parts[2])
		}
		switch p.Place {
		case debezium.InEnvelope:
			if inEnvelope[p.Alias] {
				r.fail(key, "the envelope would have two fields named %q", p.Alias)
			}
			inEnvelope[p.Alias] = true
		case debezium.InHeader, debezium.AsPartition:
		default:
			r.fail(key, "the place in %q must be header, envelope or partition", entry)
		}
		list = append(list, p)
	}
	return list
}

// predicate returns the topics whose records reach a transform.
func (r *reader) predicate(transform string) debezium.Filter {
	const classes = "org.apache.kafka.connect.transforms.predicates."
	alias, negate := r.text(transform+"predicate", ""), r.flag(transform+"negate", false)
	if alias == "" {
		return debezium.Filter{}
	}
	prefix := "predicates." + alias + "."
	r.accept(prefix, "plugin.version")
	switch class := r.text(prefix+"type", ""); {
	case isClass(class, classes+"TopicNameMatches"):
		pattern, err := debezium.Whole(r.text(prefix+"pattern", ""))
		if err != nil {
			r.fail(prefix+"pattern", "%v", err)
		}
		if negate {
			return debezium.Filter{Exclude: pattern}
		}
		return debezium.Filter{Include: pattern}
	case isClass(class, classes+"RecordIsTombstone") && negate: // no insert is a tombstone
	default:
		r.fail(prefix+"type", "must be TopicNameMatches, or RecordIsTombstone with negate=true")
	}
	return debezium.Filter{}
}
