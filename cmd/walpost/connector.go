package main

import (
	"regexp"

	"github.com/spf13/cobra"

	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/debezium/connector"
	"github.com/walpost/walpost/internal/fault"
)

// The flags that run a Debezium connector's config as it is. Every command takes
// them, so that it sees the same slot and records as the relay.
var (
	debeziumSetting = setting{name: "debezium", usage: "a Debezium connector's config `FILE`: REST JSON, .properties or Strimzi YAML"}
	workerSetting   = setting{name: "worker", usage: "with --debezium, the Connect worker's `FILE`, for brokers, security and converters"}
	secretsSetting  = setting{name: "secrets", usage: "with --debezium, the `DIR` of mounted Kubernetes secrets (default " + connector.DefaultSecretsDir + ")"}
)

func addConnectorFlags(cmd *cobra.Command) {
	addSettings(cmd, debeziumSetting, workerSetting, secretsSetting)
	cmd.Flags().StringArray("set", nil, "with --debezium, override a connector or worker key: `KEY=VALUE`")
}

const connectorArgument = "connector argument"

// takesConnector makes cmd's argument stand for --debezium.
func takesConnector(cmd *cobra.Command) *cobra.Command {
	cmd.Args, cmd.Annotations = cobra.MaximumNArgs(1), map[string]string{connectorArgument: "FILE"}
	return cmd
}

// connectorSource returns where the command's connector is; File is empty if it names none.
func connectorSource(cmd *cobra.Command) connector.Source {
	set, _ := cmd.Flags().GetStringArray("set")
	src := connector.Source{File: debeziumSetting.value(cmd), Worker: workerSetting.value(cmd), SecretsDir: secretsSetting.value(cmd), Set: set}
	if cmd.Annotations[connectorArgument] != "" && cmd.Flags().NArg() > 0 {
		src.File = cmd.Flags().Arg(0)
	}
	if kafkaSetting.value(cmd) != "" {
		src.Replaced = append(src.Replaced, "producer.override.bootstrap.servers")
	}
	if url := postgresSetting.value(cmd); url != "" && cmd.Flags().Lookup(postgresSetting.name) != nil {
		src.Replaced = append(src.Replaced, "database.hostname", "database.port", "database.dbname", "database.user")
		if urlPassword.MatchString(url) {
			src.Replaced = append(src.Replaced, "database.password")
		}
	}
	return src
}

// urlPassword looks at the text, since libpq's parser would also find PGPASSWORD and the password file.
var urlPassword = regexp.MustCompile(`^\w+://[^/@]*:[^/@]+@|(^|[\s?&])password\s*=`)

// loadConnector returns the connector that --debezium or walpost.yaml gives, or nil,
// and lays the connections of the former over conf.
func loadConnector(src connector.Source, conf *config.Config) (*connector.Connector, error) {
	switch {
	case src.File != "" && conf.Debezium != nil:
		return nil, fault.New(fault.Usage, "both --debezium and the config's debezium section give a connector").Fix("keep one of them")
	case src.File == "" && (src.Worker != "" || len(src.Set) > 0):
		return nil, fault.New(fault.Usage, "--worker and --set need a connector").Fix("pass --debezium FILE")
	case conf.Debezium != nil && conf.Backfill.Where != "" && conf.Backfill.Mode != config.BackfillAuto:
		// The mode is what convert wrote, so the user who added the condition did not choose it.
		return nil, fault.New(fault.Usage, "backfill.mode is %s, so backfill.where would be ignored", conf.Backfill.Mode).Fix("remove one of them")
	case conf.Debezium != nil:
		return connector.FromKeys(conf.Debezium)
	case src.File == "":
		return nil, nil
	}
	c, err := connector.Load(src)
	if err != nil {
		return nil, err
	}
	c.Apply(conf)
	return c, nil
}
