package rig

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"time"
)

// CA is a throwaway certificate authority.
type CA struct {
	// File holds the CA's certificate as PEM.
	File string

	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

// Cert is the paths of a PEM certificate and its unencrypted PKCS #8 key.
type Cert struct{ CertFile, KeyFile string }

// NewCA creates an authority that no other CA trusts.
func NewCA(t T) *CA {
	t.Helper()
	ca := &CA{}
	var files Cert
	files, ca.cert, ca.key = ca.issue(t, &x509.Certificate{
		Subject:               pkix.Name{CommonName: "walpost test CA"},
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign,
	})
	ca.File = files.CertFile
	return ca
}

// Server issues a certificate for 127.0.0.1 and localhost.
func (ca *CA) Server(t T) Cert {
	t.Helper()
	files, _, _ := ca.issue(t, &x509.Certificate{
		Subject:     pkix.Name{CommonName: "localhost"},
		DNSNames:    []string{"localhost"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	})
	return files
}

// Client issues a certificate for a Postgres role or a Kafka principal.
func (ca *CA) Client(t T, user string) Cert {
	t.Helper()
	files, _, _ := ca.issue(t, &x509.Certificate{
		Subject:     pkix.Name{CommonName: user},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	return files
}

// issue signs template, with the new key itself if the CA has none yet.
func (ca *CA) issue(t T, template *x509.Certificate) (Cert, *x509.Certificate, *ecdsa.PrivateKey) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, "generate a key", err)
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(48*time.Hour)
	parent, signer := ca.cert, ca.key
	if parent == nil {
		parent, signer = template, key
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	must(t, "sign a certificate", err)
	cert, err := x509.ParseCertificate(certDER)
	must(t, "parse a certificate", err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, "encode a key", err)

	dir := tempDir(t, "cert")
	files := Cert{CertFile: filepath.Join(dir, "cert.pem"), KeyFile: filepath.Join(dir, "key.pem")}
	must(t, "write a certificate", os.WriteFile(files.CertFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}), 0o600))
	must(t, "write a key", os.WriteFile(files.KeyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), 0o600))
	return files, cert, key
}
