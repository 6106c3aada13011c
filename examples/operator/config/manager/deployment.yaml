apiVersion: apps/v1
kind: Deployment
metadata:
  name: fleet-operator
  namespace: fleet-system
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: fleet-operator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: fleet-operator
    spec:
      serviceAccountName: fleet-operator
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: manager
        image: registry.example.com/fleet-operator:latest
        args:
        - --leader-elect
        - --metrics-bind-address=:8080
        - --health-probe-bind-address=:8081
        env:
        # A setting that takes a restart belongs here and not in the ConfigMap.
        - name: THROTTLE_WORKERS
          value: "10"
        ports:
        - name: metrics
          containerPort: 8080
        - name: health
          containerPort: 8081
        # The probe ignores the breaker: a restart does not cure a 429.
        livenessProbe:
          httpGet:
            path: /healthz
            port: health
        resources:
          requests:
            cpu: 50m
            memory: 64Mi
          limits:
            memory: 256Mi
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
