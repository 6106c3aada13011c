package tuning

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

// server is an API server in memory, with one ConfigMap at most. It fails the test on any
// request that the documented RBAC does not grant.
type server struct {
	t *testing.T

	mu                      sync.Mutex
	configMap               *corev1.ConfigMap
	version                 int
	watchers                []chan []byte
	events                  []corev1.Event
	denyReading, denyEvents bool
}

func (s *server) RoundTrip(req *http.Request) (*http.Response, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	query := req.URL.Query()
	switch request := req.Method + " " + req.URL.Path + " " + query.Get("fieldSelector"); {
	case request == "POST /api/v1/namespaces/ops/events ":
		return s.createEvent(req), nil
	case request != "GET /api/v1/namespaces/ops/configmaps metadata.name=throttle":
		s.t.Errorf("the RBAC does not grant %s", request)
		return failure(http.StatusForbidden, metav1.StatusReasonForbidden), nil
	case s.denyReading:
		return failure(http.StatusForbidden, metav1.StatusReasonForbidden), nil
	case query.Has("sendInitialEvents"): // as an older server does, so that the client lists
		return failure(http.StatusUnprocessableEntity, metav1.StatusReasonInvalid), nil
	case query.Has("watch") && query.Get("resourceVersion") != strconv.Itoa(s.version):
		return failure(http.StatusGone, metav1.StatusReasonExpired), nil
	case query.Has("watch"):
		return s.watch(req), nil
	}
	list := corev1.ConfigMapList{ListMeta: metav1.ListMeta{ResourceVersion: strconv.Itoa(s.version)}}
	list.APIVersion, list.Kind = "v1", "ConfigMapList"
	if s.configMap != nil {
		list.Items = append(list.Items, *s.configMap)
	}
	return respond(http.StatusOK, bytes.NewReader(must(json.Marshal(list)))), nil
}

func (s *server) createEvent(req *http.Request) *http.Response {
	if s.denyEvents {
		return failure(http.StatusForbidden, metav1.StatusReasonForbidden)
	}
	var event corev1.Event
	body := must(io.ReadAll(req.Body))
	must(0, json.Unmarshal(body, &event))
	if slices.ContainsFunc(s.events, func(e corev1.Event) bool { return e.Name == event.Name }) {
		return failure(http.StatusConflict, metav1.StatusReasonAlreadyExists)
	}
	s.events = append(s.events, event)
	return respond(http.StatusCreated, bytes.NewReader(body))
}

func (s *server) watch(req *http.Request) *http.Response {
	changes := make(chan []byte, 100)
	s.watchers = append(s.watchers, changes)
	r, w := io.Pipe()
	go func() {
		defer func() { _ = w.Close() }()
		for {
			select {
			case change, open := <-changes:
				if !open {
					return
				}
				_, _ = w.Write(change) // fails only if the client has gone
			case <-req.Context().Done():
				return
			}
		}
	}()
	resp := respond(http.StatusOK, nil)
	resp.Body = r
	return resp
}

// store replaces the ConfigMap. nil deletes it.
func (s *server) store(c *corev1.ConfigMap) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change, subject := watch.Modified, c
	if c == nil {
		change, subject = watch.Deleted, s.configMap
	} else if s.configMap == nil {
		change = watch.Added
	}
	s.version++
	s.configMap = c
	subject.APIVersion, subject.Kind = "v1", "ConfigMap"
	subject.Namespace, subject.Name, subject.UID, subject.ResourceVersion = "ops", "throttle", "uid", strconv.Itoa(s.version)
	for _, w := range s.watchers {
		w <- must(json.Marshal(&metav1.WatchEvent{Type: string(change), Object: runtime.RawExtension{Object: subject}}))
	}
}

// allowReading grants or revokes the permission, and ends the watches.
func (s *server) allowReading(allow bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.denyReading = !allow
	for _, w := range s.watchers {
		close(w)
	}
	s.watchers = nil
}

// takeEvents returns the Events that are new.
func (s *server) takeEvents() []corev1.Event {
	s.mu.Lock()
	defer s.mu.Unlock()
	events := s.events
	s.events = nil
	return events
}

func failure(code int32, reason metav1.StatusReason) *http.Response {
	status := metav1.Status{Status: metav1.StatusFailure, Code: code, Reason: reason, Message: string(reason)}
	status.APIVersion, status.Kind = "v1", "Status"
	return respond(int(code), bytes.NewReader(must(json.Marshal(status))))
}

func respond(code int, body io.Reader) *http.Response {
	return &http.Response{StatusCode: code, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(body)}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
