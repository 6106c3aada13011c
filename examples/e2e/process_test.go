//go:build e2e

package e2e

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// process is a child that ends with its test.
type process struct {
	t       *testing.T
	cmd     *exec.Cmd
	logFile string
	exited  chan struct{}
}

// startProcess gives the child no environment but env, so that the caller's
// proxies, credentials and THROTTLE_ variables stay out of the test.
func startProcess(t *testing.T, env []string, name string, args ...string) *process {
	t.Helper()
	log, err := os.CreateTemp(t.ArtifactDir(), filepath.Base(name)+"-*.log")
	must(t, err)
	p := &process{t: t, cmd: exec.Command(name, args...), logFile: log.Name(), exited: make(chan struct{})}
	p.cmd.Stdout, p.cmd.Stderr = log, log
	p.cmd.Env = append([]string{"HOME=" + t.TempDir()}, env...)
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must(t, p.cmd.Start())
	go func() {
		defer close(p.exited)
		_ = p.cmd.Wait() // it is always killed
	}()
	t.Cleanup(func() {
		p.kill()
		if t.Failed() {
			lines := strings.Split(p.log(), "\n")
			t.Logf("the log of %s ends:\n%s", filepath.Base(name), strings.Join(lines[max(len(lines)-20, 0):], "\n"))
		}
	})
	must(t, log.Close())
	return p
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // it may have ended already
	<-p.exited
}

func (p *process) mustBeRunning() {
	p.t.Helper()
	select {
	case <-p.exited:
		p.t.Fatalf("%s has ended: %v", filepath.Base(p.cmd.Path), p.cmd.ProcessState)
	default:
	}
}

func (p *process) waitForListener(addr string) {
	p.t.Helper()
	waitFor(p.t, "a listener on "+addr, func() bool {
		p.mustBeRunning()
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	})
}

func (p *process) log() string {
	p.t.Helper()
	log, err := os.ReadFile(p.logFile)
	must(p.t, err)
	return string(log)
}

// peakRSS is in bytes. It comes from /proc because the figure in rusage starts
// from the parent's.
func (p *process) peakRSS() int {
	p.t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
	must(p.t, err)
	_, value, _ := strings.Cut(string(status), "VmHWM:")
	var kib int
	_, err = fmt.Sscan(value, &kib)
	must(p.t, err)
	return kib << 10
}

func freeAddr(t *testing.T, ip string) string {
	t.Helper()
	l, err := net.Listen("tcp", ip+":0")
	must(t, err)
	must(t, l.Close())
	return l.Addr().String()
}
