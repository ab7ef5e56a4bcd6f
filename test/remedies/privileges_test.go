package remedies

import "testing"

// withInitializedRole returns a step that runs `walpost init --role` for a new role with
// these attributes, and connects walpost as that role.
func withInitializedRole(attributes string) func(*scenario) {
	return func(s *scenario) {
		s.switchToRole(attributes)
		s.Walpost(0, "init --role "+s.Aggregate+" --postgres "+s.Postgres.URL())
	}
}

// withRole returns a step that connects walpost as a new role with these attributes.
func withRole(attributes string) func(*scenario) {
	return func(s *scenario) { s.switchToRole(attributes) }
}

func TestPrivilegeRemedies(t *testing.T) {
	runCases(t, []remedyCase{{
		name:    "no REPLICATION attribute",
		provoke: withInitializedRole(""),
		command: "check", cause: "may not stream", remedy: "Cloud SQL: the same ALTER ROLE",
	}, {
		name: "row security hides the rows",
		provoke: inSequence(withInitializedRole("REPLICATION"), withSQL(`ALTER TABLE outbox ENABLE ROW LEVEL SECURITY`),
			func(s *scenario) { s.insertExpected("a1") }),
		command: "run --backfill all", cause: "row-level security", remedy: "GRANT SELECT ON ",
	}, {
		name:    "role cannot create the publication",
		provoke: inSequence(withInitializedRole("REPLICATION"), withSQL(`DROP PUBLICATION {slot}`)),
		command: "check", cause: "cannot create it", remedy: "as the outbox's owner",
	}, {
		name:    "role cannot create the schema",
		provoke: inSequence(withRole("REPLICATION"), withSQL(`ALTER TABLE outbox OWNER TO {name}`)),
		command: "check", cause: "schema walpost does not exist", remedy: "GRANT CREATE ON DATABASE",
	}, {
		name:    "role cannot write the schema",
		provoke: inSequence(withInitializedRole("REPLICATION"), withSQL(`REVOKE ALL ON ALL TABLES IN SCHEMA walpost FROM {name}`)),
		command: "check", cause: "cannot write the walpost schema", remedy: "GRANT USAGE ON SCHEMA walpost",
	}})
}
