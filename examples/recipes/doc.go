// Package recipes holds the recipes of docs/adoption.md. Each is in a test that runs it
// through a real controller or workqueue, in virtual time.
package recipes
