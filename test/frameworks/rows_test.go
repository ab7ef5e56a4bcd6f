package frameworks

// Where a framework keeps delivered rows, {1} is one, and {2} is a row that its dispatcher
// left. Each `after` ends with the update or delete that the framework would make.
var frameworks = []framework{{
	heading: "EF Core",
	before: `INSERT INTO "IntegrationEventLog" VALUES
		('{1}', 'Shop.OrderStarted', 2, 1, '{now}', '{}', '{1}'), ('{2}', 'Shop.OrderStarted', 3, 1, '{now}', '{}', '{2}')`,
	after: `INSERT INTO "IntegrationEventLog" VALUES ('{3}', 'Shop.Events+OrderPaid', 0, 0, '{now}', E'{\n  "OrderId": 7\n}', '{4}');
		UPDATE "IntegrationEventLog" SET "State" = 2`,
	topic: "integration-events",
	want: []record{
		{"{2}", "", "{}", map[string]string{"type": "Shop.OrderStarted"}},
		{"{3}", "", "{\n  \"OrderId\": 7\n}", map[string]string{"type": "Shop.Events+OrderPaid"}},
	},
}, {
	heading: "A hand-written OutboxMessages",
	before:  `INSERT INTO "OutboxMessages" VALUES ('{1}', 'OrderStarted', '{}', '{now}', now()), ('{2}', 'OrderStarted', '{}', '{now}', NULL)`,
	after: `INSERT INTO "OutboxMessages" VALUES ('{3}', 'OrderPaid', '{"OrderId":7}', '{now}');
		UPDATE "OutboxMessages" SET "ProcessedOnUtc" = now()`,
	topic: "domain-events",
	want: []record{
		{"{2}", "", "{}", map[string]string{"type": "OrderStarted"}},
		{"{3}", "", `{"OrderId": 7}`, map[string]string{"type": "OrderPaid"}},
	},
}, {
	heading: "MassTransit",
	before:  busInsert + `('{2}', NULL, '{1}', NULL, NULL, NULL, ` + busRest,
	// One message is delayed, and one has expired.
	after: busInsert + `('{3}', '{4}', '{1}', '{"MT-Activity-Id":"00-0af7-b7ad-01"}', now() + interval '1 day', NULL, ` + busRest + `,
		('{4}', '{4}', '{1}', NULL, NULL, '{now}', ` + busRest + `; DELETE FROM "OutboxMessage"`,
	topic: "bus-messages",
	want: []record{
		{"{2}", "{1}", envelope, busHeaders},
		{"{3}", "{4}", envelope, map[string]string{
			"type": busType, "Content-Type": busContentType, "DestinationAddress": busDestination, "MT-Activity-Id": "00-0af7-b7ad-01"}},
		{"{4}", "{4}", envelope, busHeaders},
	},
}, {
	heading: "Prisma",
	before: `INSERT INTO "OutboxEvent" VALUES
		('cm1', 'Invoice', '7', 'Drafted', '{}', 'PUBLISHED', '{now}'), ('cm2', 'Invoice', '7', 'Issued', '{}', 'FAILED', '{now}')`,
	after: `INSERT INTO "OutboxEvent" VALUES ('cm3', 'Invoice', '7', 'Paid', '{"cents":5}', DEFAULT, '{now}');
		UPDATE "OutboxEvent" SET status = 'PUBLISHED'`,
	topic: "outbox.event.Invoice",
	want: []record{
		{"cm2", "7", "{}", map[string]string{"type": "Issued"}},
		{"cm3", "7", `{"cents": 5}`, map[string]string{"type": "Paid"}},
	},
}, {
	heading: "Django",
	before: `INSERT INTO published VALUES
		('{1}', NULL, '/topic/orders', '{}', '{now}', '{now}', 0, 2, '{}'), ('{2}', NULL, '/topic/orders', '{}', '{now}', '{now}', 50, -1, '{}')`,
	after: `INSERT INTO published VALUES ('{3}', 'v1', '/topic/orders.v1', '{"id":7}', '{now}', '{now}', 0, 1, '{"dop-msg-type":"Published"}');
		UPDATE published SET status = 2`,
	topic: "django-events",
	want: []record{
		{"{2}", "/topic/orders", "{}", map[string]string{"destination": "/topic/orders"}},
		{"{3}", "/topic/orders.v1", `{"id": 7}`, map[string]string{"destination": "/topic/orders.v1", "schema_version": "v1", "dop-msg-type": "Published"}},
	},
}, {
	heading: "Quarkus",
	after: `INSERT INTO outboxevent VALUES ('{3}', 'Order', '7', 'OrderCreated', '{now}', '{"id":7}', E'traceparent=00-0af7-b7ad-01\n');
		DELETE FROM outboxevent`,
	topic: "outbox.event.Order",
	want:  []record{{"{3}", "7", `{"id":7}`, map[string]string{"type": "OrderCreated", "tracingspancontext": "traceparent=00-0af7-b7ad-01\n"}}},
}, {
	heading: "Spring Modulith",
	before: `INSERT INTO event_publication VALUES
		('{1}', 'audit', 'com.example.Started', '{}', '{now}', now()), ('{2}', 'audit', 'com.example.Started', '{}', '{now}', NULL)`,
	after: twoListeners,
	topic: "application-events",
	want: []record{
		{"{2}", "", "{}", map[string]string{"type": "com.example.Started", "listener": "audit"}},
		{"{3}", "", `{"orderId":7}`, map[string]string{"type": modulithEvent, "listener": "com.example.ToKafka.on(" + modulithEvent + ")"}},
		{"{4}", "", `{"orderId":7}`, map[string]string{"type": modulithEvent, "listener": "com.example.Stock.on(" + modulithEvent + ")"}},
	},
}}

const (
	busType        = "urn:message:Shop:OrderPaid;urn:message:Shop:IOrderEvent"
	busContentType = "application/vnd.masstransit+json"
	busDestination = "rabbitmq://broker/Shop:OrderPaid"
	envelope       = `{"messageType":["urn:message:Shop:OrderPaid"],"message":{"orderId":7}}`

	busInsert = `INSERT INTO "OutboxMessage" ("MessageId", "CorrelationId", "ConversationId", "Headers", "EnqueueTime", "ExpirationTime",
		"SentTime", "MessageType", "ContentType", "DestinationAddress", "Body") VALUES `
	busRest = `'{now}', '` + busType + `', '` + busContentType + `', '` + busDestination + `', '` + envelope + `')`

	modulithEvent = "com.example.Order$Completed"
	twoListeners  = `INSERT INTO event_publication VALUES
		('{3}', 'com.example.ToKafka.on(` + modulithEvent + `)', '` + modulithEvent + `', '{"orderId":7}', '{now}'),
		('{4}', 'com.example.Stock.on(` + modulithEvent + `)', '` + modulithEvent + `', '{"orderId":7}', '{now}');
		UPDATE event_publication SET completion_date = now(), status = 'COMPLETED'`
)

var busHeaders = map[string]string{"type": busType, "Content-Type": busContentType, "DestinationAddress": busDestination}
