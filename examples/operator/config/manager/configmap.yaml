# Edits take effect at once, without a restart. The keys are the names of the
# environment variables, and they beat both flags and variables. A bad value is
# logged, and the running settings then stay as they are.
apiVersion: v1
kind: ConfigMap
metadata:
  name: fleet-throttle
  namespace: fleet-system
data:
  THROTTLE_MAX_CONCURRENT: "20"
  # THROTTLE_PAUSE: 200ms
  # THROTTLE_UPSTREAM: registry.example.com:qps=5
