//go:build e2e

package e2e

import (
	"bytes"
	"crypto"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"text/template"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"k8s.io/client-go/util/cert"
)

const (
	tokenService = "e2e"
	tokenLife    = 5 * time.Minute
	// outsider is the one user whose tokens give no rights.
	outsider = "outsider"
)

// tokenRegistry is docker-registry with token authentication, behind nginx. The token service has the
// registry's address, since go-containerregistry accepts no other realm on loopback.
type tokenRegistry struct {
	*registry
	direct string // the backend's address, which has no limit
	signer tls.Certificate
}

func startTokenRegistry(t *testing.T, perSecond, burst int) *tokenRegistry {
	t.Helper()
	r := &tokenRegistry{registry: &registry{t: t, host: freeAddr(t, registryIP), dir: t.TempDir()}, direct: freeAddr(t, "127.0.0.1")}
	certificate, key, err := cert.GenerateSelfSignedCertKey(registryIP, nil, nil)
	must(t, err)
	r.write("cert.pem", certificate)
	r.write("key.pem", key)
	r.signer, err = tls.X509KeyPair(certificate, key)
	must(t, err)
	tokens := httptest.NewServer(http.HandlerFunc(r.serveToken))
	t.Cleanup(tokens.Close)

	render := func(file string) string {
		var out bytes.Buffer
		must(t, template.Must(template.ParseFiles(filepath.Join("testdata", file))).Execute(&out, map[string]any{
			"Dir": r.dir, "Host": r.host, "Backend": r.direct, "AccessLog": r.accessLog(r.host),
			"Rate": perSecond, "Burst": burst, "Service": tokenService, "Tokens": tokens.URL,
		}))
		return r.write(file, out.Bytes())
	}
	r.backend = startProcess(t, nil, "docker-registry", "serve", render("token-registry.yaml"))
	r.backend.waitForListener(r.direct)
	startProcess(t, nil, "nginx", "-e", "stderr", "-p", r.dir, "-c", render("token-nginx.conf")).waitForListener(r.host)
	return r
}

func (r *tokenRegistry) serveToken(w http.ResponseWriter, req *http.Request) {
	scopes := req.URL.Query()["scope"]
	if user, _, _ := req.BasicAuth(); user == outsider {
		scopes = nil
	}
	_, _ = fmt.Fprintf(w, `{"token":%q,"expires_in":%.0f}`, r.token(scopes...), tokenLife.Seconds())
}

// token returns a JWT that differs from every other, for scopes such as repository:app:pull.
func (r *tokenRegistry) token(scopes ...string) string {
	type object = map[string]any
	var access []object
	for _, scope := range scopes {
		parts := strings.Split(scope, ":")
		access = append(access, object{"type": parts[0], "name": parts[1], "actions": strings.Split(parts[2], ",")})
	}
	encode := func(o object) string {
		text, _ := json.Marshal(o) // it holds only what JSON can
		return base64.RawURLEncoding.EncodeToString(text)
	}
	signed := encode(object{"alg": "RS256", "x5c": r.signer.Certificate}) + "." + encode(object{
		"iss": tokenService, "aud": tokenService, "exp": time.Now().Add(tokenLife).Unix(), "jti": rand.Text(), "access": access,
	})
	sum := sha256.Sum256([]byte(signed))
	signature, err := r.signer.PrivateKey.(crypto.Signer).Sign(rand.Reader, sum[:], crypto.SHA256)
	if err != nil {
		r.t.Error(err)
	}
	return signed + "." + base64.RawURLEncoding.EncodeToString(signature)
}

// publish pushes an image straight to the backend, as another client that spends none of the limit.
func (r *tokenRegistry) publish(repository, tag, version string) {
	r.t.Helper()
	ref, err := name.NewTag(r.direct + "/" + repository + ":" + tag)
	must(r.t, err)
	img, err := mutate.Config(empty.Image, v1.Config{Labels: map[string]string{versionLabel: version}})
	must(r.t, err)
	token := r.token("repository:" + repository + ":push,pull")
	signedIn := roundTripper(func(req *http.Request) (*http.Response, error) {
		req = req.Clone(req.Context())
		req.Header.Set("Authorization", "Bearer "+token)
		return remote.DefaultTransport.RoundTrip(req)
	})
	must(r.t, remote.Write(ref, img, remote.WithContext(r.t.Context()), remote.WithTransport(signedIn)))
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }
