package keystore

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"strings"
	"testing"

	jks "github.com/pavlo-v-chernykh/keystore-go/v4"
	"github.com/youmark/pkcs8"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/test/rig"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// handshake connects to a server that demands a certificate from ca.
func handshake(t *testing.T, ca *rig.CA, stores Stores, host string) error {
	t.Helper()
	client, err := stores.Load()
	if err != nil {
		return err
	}
	cert := ca.Server(t)
	listener := must(tls.Listen("tcp", "127.0.0.1:0", &tls.Config{
		Certificates: []tls.Certificate{must(tls.LoadX509KeyPair(cert.CertFile, cert.KeyFile))},
		ClientAuth:   tls.RequireAndVerifyClientCert, ClientCAs: must(Stores{TrustFile: ca.File}.roots()),
	}))
	defer listener.Close()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_, _ = conn.Write([]byte{1})
			_ = conn.Close()
		}
	}()
	client.ServerName = host
	conn, err := tls.Dial("tcp", listener.Addr().String(), client)
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = conn.Read(make([]byte, 1))
	return err
}

func TestEveryFormatAuthenticates(t *testing.T) {
	ca := rig.NewCA(t)
	files := ca.Client(t, "relay")
	id := must(tls.LoadX509KeyPair(files.CertFile, files.KeyFile))
	caPEM, chainPEM := must(os.ReadFile(ca.File)), must(os.ReadFile(files.CertFile))
	root := must(x509.ParseCertificate(pemCertificates(caPEM)[0]))
	save := func(data []byte) string {
		path := filepath.Join(t.TempDir(), "store")
		must(0, os.WriteFile(path, data, 0o600))
		return path
	}

	plainKey := must(x509.MarshalPKCS8PrivateKey(id.PrivateKey))
	store, encoded := jks.New(), new(bytes.Buffer)
	must(0, store.SetTrustedCertificateEntry("ca", jks.TrustedCertificateEntry{Certificate: jks.Certificate{Type: "X.509", Content: root.Raw}}))
	must(0, store.SetPrivateKeyEntry("me", jks.PrivateKeyEntry{
		PrivateKey: plainKey, CertificateChain: []jks.Certificate{{Type: "X.509", Content: id.Leaf.Raw}}}, []byte("key-secret")))
	must(0, store.Store(encoded, []byte("store-secret")))
	jksFile := save(encoded.Bytes())
	p12 := save(must(pkcs12.Modern.Encode(id.PrivateKey, id.Leaf, []*x509.Certificate{root}, "store-secret")))
	p12Trust := save(must(pkcs12.Modern.EncodeTrustStore([]*x509.Certificate{root}, "store-secret")))
	encryptedKey := pem.EncodeToMemory(&pem.Block{
		Type: "ENCRYPTED PRIVATE KEY", Bytes: must(pkcs8.MarshalPrivateKey(id.PrivateKey, []byte("key-secret"), nil))})
	oneLine := func(text []byte) string { return strings.ReplaceAll(string(text), "\n", " ") }

	for name, s := range map[string]Stores{
		"JKS":                {TrustFile: jksFile, KeyFile: jksFile, StorePassword: "store-secret", KeyPassword: "key-secret"},
		"PKCS#12":            {TrustFile: p12Trust, TrustPassword: "store-secret", KeyFile: p12, StorePassword: "store-secret"},
		"one PKCS#12":        {TrustFile: p12, TrustPassword: "store-secret", KeyFile: p12, StorePassword: "store-secret"},
		"encrypted PEM file": {TrustFile: ca.File, KeyFile: save(append(chainPEM, encryptedKey...)), KeyPassword: "key-secret"},
		"inline PEM":         {TrustPEM: oneLine(caPEM), ChainPEM: oneLine(chainPEM), KeyPEM: oneLine(encryptedKey), KeyPassword: "key-secret"},
		"DER key":            {TrustFile: ca.File, KeyFile: save(plainKey), ChainFile: files.CertFile},
	} {
		if err := handshake(t, ca, s, "localhost"); err != nil {
			t.Errorf("%s: %v", name, err)
		}
		if s.StorePassword+s.KeyPassword != "" {
			s.StorePassword, s.KeyPassword = "wrong-secret", "wrong-secret"
			if _, err := s.Load(); fault.KindOf(err) != fault.Setup || strings.Contains(err.Error(), "secret") {
				t.Errorf("%s with a wrong password: %v", name, err)
			}
		}
	}
}

func TestAnyHostStillVerifiesTheChain(t *testing.T) {
	ca := rig.NewCA(t)
	files := ca.Client(t, "relay")
	s := Stores{TrustFile: ca.File, KeyFile: files.KeyFile, ChainFile: files.CertFile}
	if handshake(t, ca, s, "another.test") == nil {
		t.Error("a wrong name passed without AnyHost")
	}
	if s.AnyHost = true; handshake(t, ca, s, "another.test") != nil {
		t.Error("a wrong name failed with AnyHost")
	}
	if s.TrustFile = rig.NewCA(t).File; handshake(t, ca, s, "localhost") == nil {
		t.Error("a wrong authority passed")
	}
}

func FuzzPEM(f *testing.F) {
	f.Add([]byte("-----BEGIN PRIVATE KEY----- MAA= -----END PRIVATE KEY-----"))
	f.Fuzz(func(t *testing.T, data []byte) {
		_, _ = pemIdentity(data, "")
		if len(data) == 0 {
			return
		}
		joined := bytes.ReplaceAll(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: data}), []byte("\n"), []byte(" "))
		if got := pemCertificates(joined); len(got) != 1 || !bytes.Equal(got[0], data) {
			t.Fatalf("got %x", got)
		}
	})
}
