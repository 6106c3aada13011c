# Edits take effect at once, without a restart. The keys are the names of the
# environment variables, and they beat both flags and variables. A bad value
# changes nothing, and kubectl describe shows an Event that says why.
apiVersion: v1
kind: ConfigMap
metadata:
  name: fleet-throttle
  namespace: fleet-system
data:
  THROTTLE_MAX_CONCURRENT: "20"
  # THROTTLE_PAUSE: 200ms
  # THROTTLE_UPSTREAM: registry.example.com:qps=5
