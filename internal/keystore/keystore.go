// Package keystore loads certificates and keys from the stores that Java programs
// use: JKS, PKCS#12 and PEM. It tells them apart by their content, as Java does.
package keystore

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"

	"github.com/walpost/walpost/internal/fault"
)

// Stores says where the trusted certificates and the client's identity are. Each
// may be a file or inline PEM. The zero value changes nothing.
type Stores struct {
	TrustFile     string `yaml:"trust_file,omitempty"`
	TrustPassword string `yaml:"trust_password,omitempty"`
	TrustPEM      string `yaml:"trust_pem,omitempty"`

	// KeyFile holds a private key, and its chain unless ChainFile or ChainPEM does.
	KeyFile   string `yaml:"key_file,omitempty"`
	KeyPEM    string `yaml:"key_pem,omitempty"`
	ChainFile string `yaml:"chain_file,omitempty"`
	ChainPEM  string `yaml:"chain_pem,omitempty"`
	// StorePassword opens KeyFile. KeyPassword opens the key in it, if that differs.
	StorePassword string `yaml:"store_password,omitempty"`
	KeyPassword   string `yaml:"key_password,omitempty"`

	// AnyHost verifies the server's chain but not its name, as an empty
	// ssl.endpoint.identification.algorithm does.
	AnyHost bool `yaml:"any_host,omitempty"`
}

// Load returns a new client config from the stores as they are now.
func (s Stores) Load() (*tls.Config, error) {
	conf := &tls.Config{MinVersion: tls.VersionTLS12}
	if err := s.Apply(conf); err != nil {
		return nil, err
	}
	return conf, nil
}

// Apply is Load onto an existing config. Its errors are Setup faults.
func (s Stores) Apply(conf *tls.Config) error {
	if s.TrustFile != "" || s.TrustPEM != "" {
		roots, err := s.roots()
		if err != nil {
			return fault.New(fault.Setup, "load the trust store %s: %w", cmp.Or(s.TrustFile, "given inline"), err).
				Fix("check its path and password; it must be JKS, PKCS#12 or PEM")
		}
		conf.RootCAs = roots
	}
	if s.KeyFile != "" || s.KeyPEM != "" {
		identity, err := s.identity()
		if err != nil {
			return fault.New(fault.Setup, "load the key store %s: %w", cmp.Or(s.KeyFile, "given inline"), err).
				Fix("check its path and passwords; it must be JKS, PKCS#12, PEM or PKCS#8")
		}
		conf.Certificates = []tls.Certificate{identity}
	}
	if s.AnyHost {
		conf.InsecureSkipVerify = true // VerifyConnection does all of it but the name
		conf.VerifyConnection = func(state tls.ConnectionState) error { return verifyChain(state, conf.RootCAs) }
	}
	return nil
}

func verifyChain(state tls.ConnectionState, roots *x509.CertPool) error {
	opts := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
	for _, cert := range state.PeerCertificates[1:] {
		opts.Intermediates.AddCert(cert)
	}
	_, err := state.PeerCertificates[0].Verify(opts)
	return err
}

func read(file, inline string) ([]byte, error) {
	if file == "" {
		return []byte(inline), nil
	}
	return os.ReadFile(file)
}

func (s Stores) roots() (*x509.CertPool, error) {
	data, err := read(s.TrustFile, s.TrustPEM)
	if err != nil {
		return nil, err
	}
	var certs [][]byte
	switch {
	case bytes.HasPrefix(data, jksMagic):
		certs, err = jksRoots(data, s.TrustPassword)
	case isPEM(data):
		certs = pemCertificates(data)
	default:
		certs, err = pkcs12Roots(data, s.TrustPassword)
	}
	if err != nil {
		return nil, err
	}
	if len(certs) == 0 {
		return nil, errors.New("it holds no certificate")
	}
	pool := x509.NewCertPool()
	for _, der := range certs {
		cert, err := x509.ParseCertificate(der)
		if err != nil {
			return nil, err
		}
		pool.AddCert(cert)
	}
	return pool, nil
}

func (s Stores) identity() (tls.Certificate, error) {
	var id tls.Certificate
	data, err := read(s.KeyFile, s.KeyPEM)
	if err != nil {
		return id, err
	}
	chain, err := read(s.ChainFile, s.ChainPEM)
	if err != nil {
		return id, fmt.Errorf("read its certificate: %w", err)
	}
	keyPassword := cmp.Or(s.KeyPassword, s.StorePassword)
	switch {
	case bytes.HasPrefix(data, jksMagic):
		id, err = jksIdentity(data, s.StorePassword, keyPassword)
	case isPEM(data):
		id, err = pemIdentity(data, keyPassword)
	case len(chain) > 0:
		id.PrivateKey, err = derKey(data, keyPassword)
	default:
		id, err = pkcs12Identity(data, cmp.Or(s.StorePassword, s.KeyPassword))
	}
	if len(chain) > 0 {
		id.Certificate = pemCertificates(chain)
	}
	if err == nil && len(id.Certificate) == 0 {
		err = errors.New("no certificate goes with its key")
	}
	return id, err
}
