apiVersion: v1
kind: ServiceAccount
metadata:
  name: fleet-operator
  namespace: fleet-system
