// Package e2e runs the example operator against real servers: kube-apiserver,
// etcd, and a registry behind nginx's rate limiter. The tests need Linux and the
// build tag e2e. Start them with run.sh.
package e2e
