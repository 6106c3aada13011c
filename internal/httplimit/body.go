package httplimit

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// protobufMagic begins every protobuf that the Kubernetes API server sends.
const protobufMagic = "k8s\x00"

// decode goes by the first bytes, since errors often have the wrong Content-Type.
// It reads a body up to where it is cut short or malformed.
func (r *Reply) decode(body []byte) {
	// net/http leaves a body compressed if the client itself asked for gzip.
	if unzipped, err := gzip.NewReader(bytes.NewReader(body)); err == nil {
		body, _ = io.ReadAll(io.LimitReader(unzipped, maxBodyBytes))
	}
	switch body = bytes.TrimLeft(body, " \t\r\n\ufeff"); {
	case bytes.HasPrefix(body, []byte(protobufMagic)):
		var envelope runtime.Unknown
		var status metav1.Status
		if envelope.Unmarshal(body[len(protobufMagic):]) == nil && status.Unmarshal(envelope.Raw) == nil {
			r.ReadStatus(status)
		}
	case bytes.HasPrefix(body, []byte("<")):
		type problem struct{ Code, Message string }
		var doc struct {
			problem         // S3 and Azure Storage
			Error   problem // AWS's query protocol
			EC2     problem `xml:"Errors>Error"`
		}
		_ = xml.Unmarshal(body, &doc)
		r.Codes = []string{doc.Code, doc.Error.Code, doc.EC2.Code}
		r.Messages = []string{doc.Message, doc.Error.Message, doc.EC2.Message}
	case bytes.HasPrefix(body, []byte("{")), bytes.HasPrefix(body, []byte("[")):
		r.readJSON(json.NewDecoder(bytes.NewReader(body)), "")
	case utf8.Valid(body):
		r.Messages = []string{string(bytes.TrimSpace(body))}
	}
}

// readJSON reads one value, and reports whether it was whole. It goes token by
// token, since json.Unmarshal gives nothing for the mere start of a document.
func (r *Reply) readJSON(d *json.Decoder, path string) bool {
	const longestPath = 64 // bounds the work on a body that is nested deep
	token, err := d.Token()
	if _, nested := token.(json.Delim); !nested {
		if text, ok := token.(string); ok {
			r.keep(path, text)
		}
		r.standby = r.standby || path == "/standby" && token == true // Vault
		return err == nil
	}
	for d.More() {
		inner := path
		if token == json.Delim('{') {
			key, _ := d.Token() // an error here comes again from the value
			inner = clip(path+"/"+strings.ToLower(fmt.Sprint(key)), longestPath)
		}
		if !r.readJSON(d, inner) {
			return false
		}
	}
	_, err = d.Token()
	return err == nil
}

// keep keeps a value if its path, which leaves out the indexes of lists, is one
// where services put their own words.
func (r *Reply) keep(path, value string) {
	switch path {
	case "/__type": // AWS
		r.Codes = append(r.Codes, aroundCode.ReplaceAllString(value, ""))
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

// ReadStatus takes the message and the causes of a Kubernetes status.
func (r *Reply) ReadStatus(s metav1.Status) {
	r.Messages = []string{s.Message}
	if s.Details != nil {
		for _, cause := range s.Details.Causes {
			r.Codes = append(r.Codes, string(cause.Type))
		}
	}
}
