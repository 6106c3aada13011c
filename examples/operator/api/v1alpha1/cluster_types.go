package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// ConditionReady is true once a cluster's release image has been resolved.
const ConditionReady = "Ready"

// The reasons of the Ready condition.
const (
	// ReasonResolved goes with the status True.
	ReasonResolved = "Resolved"
	// ReasonWaiting goes with Unknown: a rate limit has put off the lookup.
	ReasonWaiting = "Waiting"
	// ReasonLookupFailed goes with False: the lookup was made, and failed.
	ReasonLookupFailed = "LookupFailed"
)

// ClusterSpec says what a cluster runs.
type ClusterSpec struct {
	// ReleaseImage is the release to run, by tag or by digest.
	// +kubebuilder:validation:MinLength=1
	ReleaseImage string `json:"releaseImage"`

	// ChannelImage is a moving tag that points at the newest release.
	// +optional
	ChannelImage string `json:"channelImage,omitempty"`

	// PullSecret names a basic-auth Secret in the cluster's namespace, with which a scan signs in.
	// The namespace has to let the operator get it.
	// +optional
	PullSecret string `json:"pullSecret,omitempty"`
}

// ClusterStatus is what the registry says of a cluster's images.
type ClusterStatus struct {
	// Version is the version of the release image.
	// +optional
	Version string `json:"version,omitempty"`

	// LatestVersion is the version of the channel image.
	// +optional
	LatestVersion string `json:"latestVersion,omitempty"`

	// Conditions holds Ready.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// Cluster is a managed cluster.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name=Version,type=string,JSONPath=`.status.version`
// +kubebuilder:printcolumn:name=Latest,type=string,JSONPath=`.status.latestVersion`
type Cluster struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec ClusterSpec `json:"spec"`
	// +optional
	Status ClusterStatus `json:"status,omitzero"`
}

// ClusterList is a list of Clusters.
//
// +kubebuilder:object:root=true
type ClusterList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Cluster `json:"items"`
}
