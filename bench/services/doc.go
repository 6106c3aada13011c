// Package services drives real clients through wrappers.Transport and a wrapped
// controller, against models of the services that they talk to. The models are in
// memory and run in virtual time, and every host and credential is made up.
// docs/services.md says which of their facts come from the services' own docs.
package services
