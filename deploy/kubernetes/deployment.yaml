apiVersion: apps/v1
kind: Deployment
metadata:
  name: votary
spec:
  # No `replicas`: the autoscaler owns that number.
  selector:
    matchLabels: {app.kubernetes.io/name: votary}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: votary}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 40 # more than VOTARY_DRAIN_DELAY plus VOTARY_DRAIN_TIMEOUT
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: votary}
      containers:
        - name: votary
          image: votary
          ports:
            - {name: http, containerPort: 8000}
          env:
            # Listed by name so that no pod starts without them: each would get its own store and token.
            - name: VOTARY_DATABASE
              valueFrom: {secretKeyRef: {name: votary, key: VOTARY_DATABASE}}
            - name: VOTARY_FILES
              valueFrom: {secretKeyRef: {name: votary, key: VOTARY_FILES}}
            - name: VOTARY_ADMIN_TOKEN
              valueFrom: {secretKeyRef: {name: votary, key: VOTARY_ADMIN_TOKEN}}
            - {name: VOTARY_DRAIN_DELAY, value: "10"} # time for every node to stop sending requests to the pod
            - {name: VOTARY_IDLE_TIMEOUT, value: "620"} # outlasts cloud load balancers, which wait up to 600 s
            - {name: VOTARY_BUILD_MEMORY, value: 2GiB} # so that a build fails before the pod runs out of memory
            - {name: VOTARY_MEMBER_MEMORY, value: 2GiB} # and so that a member that leaks is replaced first
            - {name: VOTARY_LOG_FORMAT, value: json}
          envFrom:
            - secretRef: {name: votary}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {cpu: "2", memory: 6Gi}
          startupProbe:
            httpGet: {path: /health/live, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /health/live, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /state}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: state, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
