package httplimit

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"encoding/xml"
	"io"
	"net/http"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

const (
	// maxBodyBytes holds Google's errors, which are the longest, several times.
	maxBodyBytes = 16 << 10
	// maxDepth is how deep a field can lie and still be one that is read.
	maxDepth = 4
	// protobufMagic begins every protobuf that the Kubernetes API server sends.
	protobufMagic = "k8s\x00"
)

// peek returns the start of the body, and leaves it to be read again.
func peek(resp *http.Response) []byte {
	if resp.Body == nil || resp.Body == http.NoBody {
		return nil
	}
	start, err := io.ReadAll(io.LimitReader(resp.Body, maxBodyBytes))
	resp.Body = &replayed{start: bytes.NewReader(start), err: err, ReadCloser: resp.Body}
	// net/http leaves a body compressed if the client itself asked for gzip.
	if resp.Header.Get("Content-Encoding") != "gzip" {
		return start
	}
	unzipped, err := gzip.NewReader(bytes.NewReader(start))
	if err != nil {
		return nil
	}
	start, _ = io.ReadAll(io.LimitReader(unzipped, maxBodyBytes)) // it may well be cut short
	return start
}

// replayed is a body whose start has been read once already.
type replayed struct {
	start *bytes.Reader
	err   error // what ended the first reading early, if anything did
	io.ReadCloser
}

func (r *replayed) Read(p []byte) (int, error) {
	if r.start.Len() > 0 {
		return r.start.Read(p)
	}
	if r.err != nil {
		return 0, r.err
	}
	return r.ReadCloser.Read(p)
}

// decode reads the fields of a body up to where it is cut short or malformed.
func (r *Reply) decode(body []byte) {
	switch body = bytes.TrimLeft(body, " \t\r\n\ufeff"); {
	case bytes.HasPrefix(body, []byte(protobufMagic)):
		r.decodeProtobuf(body[len(protobufMagic):])
	case bytes.HasPrefix(body, []byte("<")):
		r.decodeXML(xml.NewDecoder(bytes.NewReader(body)))
	default:
		r.decodeJSON(json.NewDecoder(bytes.NewReader(body)), nil)
	}
}

// field keeps a value if its place in the body is one where services put their
// own words. The path leaves out the indexes of lists.
func (r *Reply) field(path []string, value string) {
	if len(path) > maxDepth {
		return
	}
	switch strings.ToLower(strings.Join(path, " ")) {
	case "__type": // AWS's JSON protocols
		r.Codes = append(r.Codes, bareCode(value))
	case "code", "errorcode", "error", "type", "error code", "error type", "errors code", "errors type",
		"errorresponse error code", "response errors error code", // AWS's query protocol, and EC2's
		"error status", "error errors reason", "error details reason", // Google
		"details causes reason": // Kubernetes
		r.Codes = append(r.Codes, value)
	case "message", "errors", "error message", "errorresponse error message":
		r.Messages = append(r.Messages, value)
	case "error details retrydelay": // Google
		r.delay = value
	case "documentation_url": // GitHub
		r.docs = value
	case "standby": // Vault
		r.standby = value == "true"
	}
}

// decodeJSON reads one value, and reports whether it was whole. It goes token by
// token, since json.Unmarshal gives nothing for the mere start of a document.
func (r *Reply) decodeJSON(d *json.Decoder, path []string) bool {
	token, err := d.Token()
	switch value := token.(type) {
	case string:
		r.field(path, value)
	case bool:
		if value {
			r.field(path, "true")
		}
	case json.Delim:
		for d.More() {
			inner := path
			if value == '{' {
				key, _ := d.Token() // an error here comes again from the value
				name, _ := key.(string)
				inner = append(path, name)
			}
			if !r.decodeJSON(d, inner) {
				return false
			}
		}
		_, err = d.Token()
	}
	return err == nil
}

func (r *Reply) decodeXML(d *xml.Decoder) {
	var path []string
	for {
		token, err := d.Token()
		if err != nil {
			return
		}
		switch t := token.(type) {
		case xml.StartElement:
			path = append(path, t.Name.Local)
		case xml.EndElement:
			path = path[:len(path)-1]
		case xml.CharData:
			r.field(path, string(bytes.TrimSpace(t)))
		}
	}
}

func (r *Reply) decodeProtobuf(body []byte) {
	var envelope runtime.Unknown
	var status metav1.Status
	if envelope.Unmarshal(body) == nil && status.Unmarshal(envelope.Raw) == nil {
		*r = FromStatus(status, r.Status, r.Header)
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
