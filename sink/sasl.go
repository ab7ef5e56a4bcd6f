package sink

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/IBM/sarama"
	"github.com/xdg-go/scram"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/walpost/walpost/internal/config"
)

func configureSASL(ctx context.Context, conf *sarama.Config, sasl config.SASL) (err error) {
	if sasl.Mechanism == "" {
		return nil
	}
	out := &conf.Net.SASL
	out.Enable, out.Version, out.User = true, sarama.SASLHandshakeV1, sasl.Username
	out.Mechanism = sarama.SASLMechanism(strings.ToUpper(string(sasl.Mechanism)))
	switch sasl.Mechanism {
	case config.SASLOAuth:
		out.TokenProvider = tokenSource{ctx, sasl}
		return nil
	case config.SASLScram256:
		out.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient { return &scramClient{hash: scram.SHA256} }
	case config.SASLScram512:
		out.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient { return &scramClient{hash: scram.SHA512} }
	}
	out.Password, err = config.Secret(sasl.Password, sasl.PasswordFile)
	return err
}

type scramClient struct {
	hash scram.HashGeneratorFcn
	*scram.ClientConversation
}

// Begin skips SASLprep, as Kafka does; its errors would also quote the password.
func (c *scramClient) Begin(user, password, authzID string) error {
	client, err := c.hash.NewClientUnprepped(user, password, authzID)
	if err == nil {
		c.ClientConversation = client.NewConversation()
	}
	return err
}

// tokenSource is asked at each connection and each re-authentication.
type tokenSource struct {
	ctx  context.Context
	sasl config.SASL
}

func (t tokenSource) Token() (*sarama.AccessToken, error) {
	token, err := t.fetch()
	return &sarama.AccessToken{Token: token, Extensions: t.sasl.Extensions}, err
}

func (t tokenSource) fetch() (string, error) {
	if t.sasl.TokenURL == "" {
		return config.Secret("", t.sasl.TokenFile)
	}
	secret, err := config.Secret(t.sasl.Password, t.sasl.PasswordFile)
	if err != nil {
		return "", err
	}
	// sarama calls this under the broker's lock, with no deadline of its own.
	ctx, cancel := context.WithTimeout(t.ctx, 2*lookupTimeout)
	defer cancel()
	client := clientcredentials.Config{ClientID: t.sasl.Username, ClientSecret: secret, TokenURL: t.sasl.TokenURL, Scopes: t.sasl.Scopes}
	token, err := client.Token(ctx)
	if refused, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		// The body is left out: a server may echo the request in it.
		err = fmt.Errorf("%s %.60q", refused.Response.Status, refused.ErrorCode)
	}
	if err != nil {
		return "", tokenFault(err)
	}
	return token.AccessToken, nil
}
