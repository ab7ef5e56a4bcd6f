package config

import (
	"crypto/tls"
	"crypto/x509"
	"strings"

	"github.com/walpost/walpost/internal/fault"
)

// Secret returns the content of file, or literal when no file is named. Callers
// read it at each connection, so that a rotated secret needs no restart.
func Secret(literal, file string) (string, error) {
	if file == "" {
		return literal, nil
	}
	data, err := ReadFile(file)
	if err != nil {
		return "", fault.New(fault.Setup, "read secret: %w", err).Fix("make the file readable by walpost's user")
	}
	// Editors add a byte-order mark and a line end that are no part of the secret.
	return strings.TrimRight(strings.TrimPrefix(string(data), "\ufeff"), "\r\n"), nil
}

// Load reads the certificates as they are now. It returns nil when TLS is off.
func (t TLS) Load() (*tls.Config, error) {
	if t == (TLS{}) {
		return nil, nil
	}
	conf := &tls.Config{MinVersion: tls.VersionTLS12}
	if t.CAFile != "" {
		pem, err := Secret("", t.CAFile)
		if err != nil {
			return nil, err
		}
		if conf.RootCAs = x509.NewCertPool(); !conf.RootCAs.AppendCertsFromPEM([]byte(pem)) {
			return nil, fault.New(fault.Setup, "%s holds no certificate", t.CAFile).Fix("point kafka.tls.ca_file at a PEM file")
		}
	}
	if t.CertFile != "" {
		cert, err := tls.LoadX509KeyPair(t.CertFile, t.KeyFile)
		if err != nil {
			return nil, fault.New(fault.Setup, "load the Kafka client certificate: %w", err).
				Fix("point kafka.tls.cert_file and key_file at a PEM certificate and its unencrypted key")
		}
		conf.Certificates = []tls.Certificate{cert}
	}
	return conf, t.Stores.Apply(conf)
}
