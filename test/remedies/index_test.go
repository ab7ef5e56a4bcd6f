package remedies

// indexEntry accounts for a Fix call that has no remedyCase.
type indexEntry struct {
	// remedy is a phrase of the call's text. cause is needed only if remedy is ambiguous or computed.
	remedy, cause string
	// test is set in testedElsewhere, as DIRECTORY.FUNCTION, and reason in untested.
	test, reason string
}

// testedElsewhere lists the remedies whose error another test provokes and then repairs as printed.
var testedElsewhere = []indexEntry{
	{remedy: "send the missing ones again", test: "test/housekeeping.TestVerifyFindsADeletedTopicAndReplayRepairsIt"},
	{remedy: "stays and retains WAL; to give up", test: "test/debezium.TestTakeoverWaitsUntilAnotherPluginsSlotHasPassedTheNewOne"},
	{remedy: "walpost debezium takeover", cause: "walpost reads only pgoutput", test: "test/debezium.TestTakeoverWaitsUntilAnotherPluginsSlotHasPassedTheNewOne"},
	{remedy: "walpost debezium takeover", cause: "slot.drop.on.stop is true", test: "test/debezium.TestTakeoverOutlivesASlotThatDebeziumDrops"},
	{remedy: "if no connector has ever run here", test: "test/debezium.TestOnlyNewSlotCreatesASlotAndTheSnapshotHappensOnce"},
	{remedy: "name the zone in which the application writes", test: "test/e2e.TestNoSelectionSkipsARowBecauseOfItsZone"},
	{remedy: "list every role that emits messages", test: "test/e2e.TestPrintedSQLRestrictsWhoCanEmitMessages"},
	{remedy: "INCLUDING GENERATED", test: "test/housekeeping.TestCleanupNamesEachRemedyAndTheRelayGoesOn"},
	{remedy: "GRANT INSERT ON", cause: "cannot write its archive", test: "test/housekeeping.TestCleanupNamesEachRemedyAndTheRelayGoesOn"},
	{remedy: "GRANT SELECT, DELETE ON", test: "test/housekeeping.TestCleanupNamesEachRemedyAndTheRelayGoesOn"},
	{remedy: "give the table a primary key", test: "test/housekeeping.TestCleanupNamesEachRemedyAndTheRelayGoesOn"},
	{remedy: "let its reader catch up", test: "test/housekeeping.TestCleanupWaitsForAForeignSlot"},
	{remedy: "set cleanup.retain on them instead", test: "test/housekeeping.TestCleanupNamesAPollerOfTheSameTable"},
	{remedy: "do so with its first event", test: "test/contracts.TestCheckReportsAnIncompatibleFileAndOnlyRunRegisters"},
	{remedy: "give the root of the Confluent-compatible API", test: "test/contracts.TestCheckReportsAnIncompatibleFileAndOnlyRunRegisters"},
	{remedy: "keeps the subject's compatibility rule", test: "test/contracts.TestCheckReportsAnIncompatibleFileAndOnlyRunRegisters"},
	{remedy: "start the registry", test: "test/contracts.TestRegistryOutageIsWaitedOut"},
	{remedy: "correct mapping in the config", test: "test/e2e.TestUnprovenColumnHaltsAndThePrintedYAMLResumes"},
	{remedy: "To map other columns or none", test: "test/e2e.TestGeneratedKeyIsRefusedByNameOrUsedByEveryOrigin"},
	{remedy: "once the events from before the column was published", cause: "the pinned mapping excludes", test: "test/e2e.TestFormerlyGeneratedKeyIsReportedUntilTheConfigNamesIt"},
	{remedy: "restart with a mapping that fits", test: "test/e2e.TestLayoutThatFitsNoRowHaltsInsteadOfDeadLettering"},
	{remedy: "bring them back, or take them out of synchronized_standby_slots", test: "test/e2e.TestStreamThatWaitsForADeadStandbyIsReported"},
	{remedy: "To change this slot's sources", cause: "it carries tables", test: "test/e2e.TestSlotOfOtherSourcesIsRefusedWhetherHeldOrFree"},
	{remedy: "stop every relay of this slot first", test: "test/e2e.TestSlotOfOtherSourcesIsRefusedWhetherHeldOrFree"},
	{remedy: "as the owner of schema walpost", test: "test/upgrade.TestRoleThatCannotMigrateRelaysAndCleansUpOnceADBAHasMigrated"},
	{remedy: "partition by a column that is never updated", test: "test/e2e.TestStatusColumnInAPartitionKeyIsRefusedUnderExactlyOnceAndAWarningOtherwise"},
	{cause: "cannot deliver exactly once", test: "test/e2e.TestStatusColumnInAPartitionKeyIsRefusedUnderExactlyOnceAndAWarningOtherwise"},
	{remedy: "start with --backfill all or --backfill none", test: "test/e2e.TestRowsWithoutAMarkNeedADecisionBeforeAnythingChanges"},
	{remedy: "have a DBA run it", test: "test/e2e.TestMissingPrivilegesAndWrongPasswordNameTheFix"},
	{remedy: "correct the password of role", test: "test/e2e.TestMissingPrivilegesAndWrongPasswordNameTheFix"},
	{remedy: "grant CONNECT on the database", test: "test/e2e.TestMissingPrivilegesAndWrongPasswordNameTheFix"},
	{remedy: "point --postgres at the primary", test: "test/e2e.TestEndpointThatLeadsToAStandbyIsRetriedNotTakenForALostSlot"},
	{remedy: "start Postgres, or correct the host", test: "test/e2e.TestRunWaitsOutServersThatAreNotUpYet"},
	{remedy: "reconcile those events with their consumers", test: "test/e2e.TestPromotingALaggingStandbyIsReportedAndSkipsNoNewEvent"},
	// This test needs the build tag large.
	{remedy: "move the row to another table", test: "test/e2e.TestLargeRowThatPostgresCannotSendHasAWorkingRemedy"},
	{cause: "the relay on %s reports", test: "test/ops.TestCheckFailsWhileTheRelayIsHalted"},
	{cause: "%s: %s", remedy: "%s", test: "test/remedies.TestServerSettingRemedies"},
	{cause: "topic %q: %w", remedy: "check the topic's brokers", test: "test/remedies.TestBrokerErrorRemedies"},
	// The text of this call is the format "%s", followed by the values of its argument.
	{remedy: "%screate it", test: "test/remedies.TestBrokerErrorRemedies"},
	{cause: "there is no %s %d", test: "test/remedies.TestDeadLetterRemedies"},
	{cause: "it must wait behind dead letters", test: "test/remedies.TestDeadLetterRemedies"},
	{remedy: "raise %s to at least %d and restart", test: "test/remedies.TestKafkaRefusalRemedies"},
	{remedy: "Read and Write on it, and Create", test: "test/cluster.TestExactlyOnceNamesEachMissingACLAndNeedsNoOther"},
	{remedy: "Write on this transactional id", test: "test/cluster.TestExactlyOnceNamesEachMissingACLAndNeedsNoOther"},
	{remedy: "Read and DescribeConfigs on it", test: "test/cluster.TestDeniedCreationAndReadingRecoverWithTheNamedACLs"},
	{remedy: "or grant walpost's principal Create on it", test: "test/cluster.TestDeniedCreationAndReadingRecoverWithTheNamedACLs"},
	{remedy: "principal Write on it, and Create", test: "test/cluster.TestBlockedRouteIsNamedAndRecoversWithoutARestart"},
	{remedy: "create it, or set kafka.create_topics", test: "test/cluster.TestBlockedRouteIsNamedAndRecoversWithoutARestart"},
	{remedy: "correct the credentials under kafka.sasl", cause: "refused the login", test: "test/cluster.TestBlockedRouteIsNamedAndRecoversWithoutARestart"},
	{remedy: "or check its min.insync.replicas", test: "test/cluster.TestLeaderMovesUnderLoadNeitherReorderNorDuplicate"},
	{remedy: "use 3 replicas and min.insync.replicas=2", test: "test/cluster.TestLeaderMovesUnderLoadNeitherReorderNorDuplicate"},
	{remedy: "Write on its topics (before Kafka 2.8", test: "test/ops.TestCheckProbesKafkasLoginAndACLs"},
	{remedy: "raise the brokers' transaction.max.timeout.ms", test: "test/cluster.TestTransactionTimeoutAboveTheBrokersLimitIsNamed"},
	{remedy: "set kafka.sasl.mechanism to one", test: "test/cluster.TestKafkaSecurityMistakesNameAFixThatWorks"},
	{remedy: "give its CA in kafka.tls.ca_file", test: "test/cluster.TestKafkaSecurityMistakesNameAFixThatWorks"},
	{remedy: "kafka.sasl match this listener", test: "test/cluster.TestKafkaSecurityMistakesNameAFixThatWorks"},
	{remedy: "check kafka.sasl.token_url", test: "test/cluster.TestKafkaSecurityMistakesNameAFixThatWorks"},
	{remedy: "and the request limit of any proxy", cause: "closes the connection", test: "test/cluster.TestRecordAboveAnUnreadableRequestLimitIsNamed"},
	{cause: "a transaction that has written is still open", test: "test/e2e.TestPgUpgradeAfterACleanStopRaisesNoGap"},
	{remedy: "stop every relay, including standbys", test: "test/e2e.TestPgUpgradeAfterACleanStopRaisesNoGap"},
	{cause: "that its relay has not confirmed", test: "test/e2e.TestPgUpgradeAfterACleanStopRaisesNoGap"},
	{cause: "cannot prove that the upgrade missed no event", test: "test/e2e.TestPgUpgradeDoesNotHideALoss"},
	{cause: "slot %q has a %w", test: "test/remedies.TestPgUpgradeRemedies"},
}

// untested lists the remedies that no test carries out.
var untested = []indexEntry{
	{remedy: "upgrade to Postgres 14 or later", reason: "needs a server older than any that the rig installs"},
	{remedy: "upgrade, or keep delivered rows in the outbox", reason: "no test upgrades a cluster that has a standby, and the alternative leaves the warning in force"},
	{remedy: "run the walpost release that wrote it, or a later one", reason: "needs a release with a later schema format"},
	{remedy: "report it with the Postgres version", reason: "asks for a bug report, which a test cannot carry out"},
	{cause: "exceed the limit of %d for a dead letter", reason: "needs a row between 1023 MiB and 1 GiB; the same remedy is tested for a larger row"},
	{remedy: "From Postgres 16 or earlier", reason: "refers to a procedure in the manual that no test follows"},
}
