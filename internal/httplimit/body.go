package httplimit

import (
	"bytes"
	"encoding/json"
	"encoding/xml"
	"maps"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// protobufMagic begins every protobuf that the Kubernetes API server sends.
const protobufMagic = "k8s\x00"

// decode goes by the first bytes, since errors often have the wrong Content-Type.
// A body that is malformed says nothing, and leaves the matter to the status.
func (r *Reply) decode(body []byte) {
	switch body = bytes.TrimLeft(body, " \t\r\n\ufeff"); {
	case bytes.HasPrefix(body, []byte(protobufMagic)):
		var envelope runtime.Unknown
		var status metav1.Status
		if envelope.Unmarshal(body[len(protobufMagic):]) == nil && status.Unmarshal(envelope.Raw) == nil {
			*r = FromStatus(status, r.Status, r.Header)
		}
	case bytes.HasPrefix(body, []byte("<")):
		type problem struct{ Code, Message string }
		var doc struct {
			problem           // S3 and Azure Storage
			Error   []problem // AWS's query protocol
			Errors  []problem `xml:"Errors>Error"` // EC2
		}
		_ = xml.Unmarshal(body, &doc)
		for _, p := range slices.Concat([]problem{doc.problem}, doc.Error, doc.Errors) {
			r.Codes, r.Messages = append(r.Codes, p.Code), append(r.Messages, p.Message)
		}
	case bytes.HasPrefix(body, []byte("{")), bytes.HasPrefix(body, []byte("[")):
		// No struct fits, as "error" and "errors" may hold strings or objects.
		var doc any
		_ = json.Unmarshal(body, &doc)
		r.readJSON("", doc)
	case utf8.Valid(body):
		r.Messages = []string{string(bytes.TrimSpace(body))}
	}
}

// readJSON keeps the values whose path is one where services put their own words.
// A path is in lower case, and leaves out the indexes of lists.
func (r *Reply) readJSON(path string, value any) {
	if len(path) > len("/error/details/retrydelay") { // the longest that is read
		return
	}
	switch value := value.(type) {
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			r.readJSON(path+"/"+strings.ToLower(key), value[key])
		}
	case []any:
		for _, member := range value {
			r.readJSON(path, member)
		}
	case bool:
		r.standby = r.standby || value && path == "/standby" // Vault
	case string:
		switch path {
		case "/__type": // AWS
			r.Codes = append(r.Codes, bareCode(value))
		case "/code", "/errorcode", "/error", "/type", "/error/code", "/error/type", "/errors/code", "/errors/type",
			"/error/status", "/error/errors/reason", "/error/details/reason", // Google
			"/details/causes/reason": // Kubernetes
			r.Codes = append(r.Codes, value)
		case "/message", "/detail", "/errors", "/error/message", "/errors/message":
			r.Messages = append(r.Messages, value)
		case "/error/details/retrydelay": // Google
			r.delay = value
		case "/documentation_url": // GitHub
			r.docs = value
		}
	}
}

// FromStatus returns the reply whose body is a Kubernetes status.
func FromStatus(s metav1.Status, status int, h http.Header) Reply {
	r := Reply{Status: status, Header: h, Messages: []string{s.Message}}
	if s.Details != nil {
		for _, cause := range s.Details.Causes {
			r.Codes = append(r.Codes, string(cause.Type))
		}
	}
	return r
}
