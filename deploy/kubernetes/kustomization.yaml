# kubectl apply -k deploy/kubernetes, once secret.env is written. See docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, service.yaml, pods-service.yaml, autoscaler.yaml, disruption-budget.yaml]
images:
  - name: votary
    newName: registry.example.com/votary
    newTag: 0.1.0
# The Secret's name includes a hash of its content, so changing a value restarts the pods, one by one.
secretGenerator:
  - name: votary
    envs: [secret.env]
