# A headless Service: its name resolves to every pod's address, so that Prometheus can scrape each one.
apiVersion: v1
kind: Service
metadata:
  name: votary-pods
spec:
  clusterIP: None
  publishNotReadyAddresses: true # so that a pod that hangs is reported as down, and does not just vanish
  selector: {app.kubernetes.io/name: votary}
  ports:
    - {name: http, port: 8000, targetPort: http}
