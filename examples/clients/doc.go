// Package clients shows how to connect common clients to a Throttle. Each file is
// one recipe that is meant to be copied, and its test runs it with the real client.
package clients
