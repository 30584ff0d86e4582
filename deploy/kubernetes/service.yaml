apiVersion: v1
kind: Service
metadata:
  name: votary
spec:
  selector: {app.kubernetes.io/name: votary}
  ports:
    - {name: http, port: 8000, targetPort: http}
