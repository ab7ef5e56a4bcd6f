package keystore

import (
	"bytes"
	"crypto"
	"crypto/sha1"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"regexp"
	"slices"
	"strings"

	jks "github.com/pavlo-v-chernykh/keystore-go/v4"
	"github.com/youmark/pkcs8"
	"software.sslmate.com/src/go-pkcs12"
)

var (
	jksMagic = []byte{0xFE, 0xED, 0xFE, 0xED}
	errNoKey = errors.New("it holds no private key")
)

func openJKS(data []byte, password string) (jks.KeyStore, error) {
	// Without a password Java skips the integrity check. The library cannot, so it gets
	// the digest that the format defines for an empty one.
	if password == "" && len(data) > sha1.Size {
		entries := data[:len(data)-sha1.Size]
		digest := sha1.Sum(slices.Concat([]byte("Mighty Aphrodite"), entries))
		data = slices.Concat(entries, digest[:])
	}
	store := jks.New(jks.WithOrderedAliases())
	return store, store.Load(bytes.NewReader(data), []byte(password))
}

func jksRoots(data []byte, password string) ([][]byte, error) {
	store, err := openJKS(data, password)
	if err != nil {
		return nil, err
	}
	var certs [][]byte
	for _, alias := range store.Aliases() {
		if entry, err := store.GetTrustedCertificateEntry(alias); err == nil {
			certs = append(certs, entry.Certificate.Content)
		}
	}
	return certs, nil
}

func jksIdentity(data []byte, storePassword, keyPassword string) (id tls.Certificate, err error) {
	store, err := openJKS(data, storePassword)
	if err != nil {
		return id, err
	}
	for _, alias := range store.Aliases() {
		if !store.IsPrivateKeyEntry(alias) {
			continue
		}
		entry, err := store.GetPrivateKeyEntry(alias, []byte(keyPassword))
		if err != nil {
			return id, err
		}
		for _, cert := range entry.CertificateChain {
			id.Certificate = append(id.Certificate, cert.Content)
		}
		id.PrivateKey, err = x509.ParsePKCS8PrivateKey(entry.PrivateKey)
		return id, err
	}
	return id, errNoKey
}

func pkcs12Roots(data []byte, password string) ([][]byte, error) {
	certs, err := pkcs12.DecodeTrustStore(data, password)
	if err == nil {
		return raw(certs), nil
	}
	// One file often serves as both stores.
	if id, keyErr := pkcs12Identity(data, password); keyErr == nil {
		return id.Certificate, nil
	}
	return nil, err
}

func pkcs12Identity(data []byte, password string) (tls.Certificate, error) {
	key, leaf, chain, err := pkcs12.DecodeChain(data, password)
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.Certificate{PrivateKey: key, Certificate: append([][]byte{leaf.Raw}, raw(chain)...)}, nil
}

func raw(certs []*x509.Certificate) (der [][]byte) {
	for _, cert := range certs {
		der = append(der, cert.Raw)
	}
	return der
}

// pemBlock is looser than encoding/pem, because a properties file joins the lines of an inline block.
var pemBlock = regexp.MustCompile(`-----BEGIN ([A-Z0-9 ]+)-----([A-Za-z0-9+/=\s]+)-----END `)

func isPEM(data []byte) bool { return bytes.Contains(data, []byte("-----BEGIN ")) }

// pemBlocks returns the content of the blocks whose label ends in kind.
func pemBlocks(data []byte, kind string) (blocks [][]byte) {
	for _, match := range pemBlock.FindAllStringSubmatch(string(data), -1) {
		der, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(match[2]), ""))
		if err == nil && strings.HasSuffix(match[1], kind) {
			blocks = append(blocks, der)
		}
	}
	return blocks
}

func pemCertificates(data []byte) [][]byte { return pemBlocks(data, "CERTIFICATE") }

func pemIdentity(data []byte, password string) (tls.Certificate, error) {
	keys := pemBlocks(data, "PRIVATE KEY")
	if len(keys) == 0 {
		return tls.Certificate{}, errNoKey
	}
	key, err := derKey(keys[0], password)
	return tls.Certificate{PrivateKey: key, Certificate: pemCertificates(data)}, err
}

func derKey(der []byte, password string) (crypto.PrivateKey, error) {
	if key, err := x509.ParsePKCS8PrivateKey(der); err == nil {
		return key, nil
	}
	if key, err := x509.ParsePKCS1PrivateKey(der); err == nil {
		return key, nil
	}
	if key, err := x509.ParseECPrivateKey(der); err == nil {
		return key, nil
	}
	if password == "" {
		return nil, errors.New("its key is encrypted or damaged, and no password is given")
	}
	return pkcs8.ParsePKCS8PrivateKey(der, []byte(password))
}
