# For the Prometheus Operator. kustomization.yaml leaves it out, since other clusters lack this kind. See docs/deploy.md.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: votary
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: votary}
  jobLabel: app.kubernetes.io/name # The alerts expect the job `votary`.
  podMetricsEndpoints:
    - port: http
      authorization:
        credentials: {name: votary-metrics, key: api-key}
