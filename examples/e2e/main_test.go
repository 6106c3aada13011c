//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/go-logr/logr"
	ctrl "sigs.k8s.io/controller-runtime"
)

var (
	operatorBinary string
	// interrupted fails the tests on a signal, so that their cleanups stop the servers.
	interrupted context.Context
)

func TestMain(m *testing.M) {
	if err := run(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(m *testing.M) error {
	if err := findServers(); err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "fleet-operator")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	operatorBinary = filepath.Join(dir, "operator")
	build := exec.Command("go", "build", "-buildvcs=false", "-o", operatorBinary, "../operator")
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("building the operator: %w\n%s", err, out)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	interrupted = ctx
	ctrl.SetLogger(logr.Discard())
	m.Run()
	printMeasurements()
	return nil
}

func findServers() error {
	var missing []error
	for _, name := range []string{"kube-apiserver", "etcd"} {
		assets := os.Getenv("KUBEBUILDER_ASSETS")
		if _, err := os.Stat(filepath.Join(assets, name)); err != nil {
			missing = append(missing, fmt.Errorf("%s is not in KUBEBUILDER_ASSETS (%q): unset that, and examples/e2e/run.sh gets it", name, assets))
		}
	}
	for _, name := range []string{"nginx", "docker-registry"} {
		if _, err := exec.LookPath(name); err != nil {
			missing = append(missing, fmt.Errorf("%s is not on the PATH: on Debian or Ubuntu, apt-get install %[1]s", name))
		}
	}
	return errors.Join(missing...)
}

// patience bounds every wait. It is far more than a loaded machine needs.
const patience = 4 * time.Minute

// poll reports whether done became true within the limit.
func poll(t *testing.T, limit time.Duration, done func() bool) bool {
	t.Helper()
	for deadline := time.Now().Add(limit); !done(); {
		if time.Now().After(deadline) {
			return false
		}
		select {
		case <-interrupted.Done():
			t.Fatal("interrupted")
		case <-time.After(100 * time.Millisecond):
		}
	}
	return true
}

func waitFor(t *testing.T, what string, done func() bool) {
	t.Helper()
	if !poll(t, patience, done) {
		t.Fatalf("gave up waiting for %s", what)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
