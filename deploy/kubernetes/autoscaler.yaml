apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: votary
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: votary}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
  behavior:
    scaleUp: {stabilizationWindowSeconds: 60} # ignores a build's burst of CPU, which more pods would not shorten
