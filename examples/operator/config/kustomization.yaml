apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- crd/fleet.example.com_clusters.yaml
- manager/namespace.yaml
- rbac/service_account.yaml
- rbac/role.yaml
- rbac/role_binding.yaml
- manager/configmap.yaml
- manager/deployment.yaml
