# Three replicas with TLS and tokens. docs/deploying.md lists the claim and secrets that it needs.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: calm
spec:
  replicas: 3
  # Longer than the cluster's DNS caches an answer, so that clients always know a live replica.
  minReadySeconds: 35
  selector:
    matchLabels: {app: calm}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {app: calm}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
    spec:
      # More than the drain delay and the grace period together.
      terminationGracePeriodSeconds: 35
      automountServiceAccountToken: false
      # Service links would set variables that start with CALM_, as the worker's own do.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: calm
          image: calm-service:2.0.0
          env:
            # Without a limit on CPU, the default would be every core of the node.
            - {name: CALM_WORKERS, value: "2"}
            - {name: CALM_DRAIN_DELAY_SECONDS, value: "5"}
            - {name: CALM_GRACE_SECONDS, value: "20"}
            - {name: CALM_TLS_CERT, value: /secrets/tls/tls.crt}
            - {name: CALM_TLS_KEY, value: /secrets/tls/tls.key}
            - {name: CALM_TOKENS_FILE, value: /secrets/tokens/tokens}
            - {name: TMPDIR, value: /scratch}
            # Needed only where a model has a streaming calibrator.
            - name: CALM_STATE
              valueFrom:
                secretKeyRef: {name: calm-state, key: url, optional: true}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: metrics, containerPort: 9090}
          # Kubernetes' own gRPC probe does not speak TLS.
          startupProbe:
            httpGet: {path: /ready, port: metrics}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /ready, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /live, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: tls, mountPath: /secrets/tls, readOnly: true}
            - {name: tokens, mountPath: /secrets/tokens, readOnly: true}
            - {name: scratch, mountPath: /scratch}
      volumes:
        - {name: models, persistentVolumeClaim: {claimName: calm-models, readOnly: true}}
        - {name: tls, secret: {secretName: calm-tls}}
        - {name: tokens, secret: {secretName: calm-tokens}}
        - {name: scratch, emptyDir: {}}
---
# Headless, so that a client finds every replica: an ordinary Service would send all the calls
# of a connection to one.
apiVersion: v1
kind: Service
metadata:
  name: calm
spec:
  clusterIP: None
  selector: {app: calm}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: calm
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: calm}
