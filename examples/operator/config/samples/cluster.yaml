apiVersion: fleet.example.com/v1alpha1
kind: Cluster
metadata:
  name: sample
  namespace: default
spec:
  releaseImage: registry.example.com/platform/release:1.0.0
  channelImage: registry.example.com/platform/release:stable
