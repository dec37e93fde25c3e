# cachemeter in each pod of your app, all on one PostgreSQL. With a SQLite file in each pod,
# each would see a part of the week, and page on its own. Needs Kubernetes 1.29 or later.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: your-app
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: your-app }
  template:
    metadata:
      labels: { app.kubernetes.io/name: your-app, cachemeter: sidecar }
    spec:
      terminationGracePeriodSeconds: 60 # shared by the app and then the sidecar
      containers:
        - name: app
          image: your-app
          env:
            - { name: CACHEMETER_URL, value: "http://127.0.0.1:8722" }
            - name: CACHEMETER_TOKEN
              valueFrom:
                secretKeyRef: { name: cachemeter, key: CACHEMETER_INGEST_TOKEN }
      initContainers:
        # It stops after the app, so it gets the last calls. It has no start-up or readiness probe,
        # which would hold the app back whenever the database is slow.
        - name: cachemeter
          image: cachemeter
          restartPolicy: Always
          env:
            - { name: CACHEMETER_CONFIG, value: /etc/cachemeter/cachemeter.toml }
            - name: CACHEMETER_DATABASE_URL
              valueFrom:
                secretKeyRef: { name: cachemeter, key: CACHEMETER_DATABASE_URL }
          envFrom:
            - secretRef: { name: cachemeter }
          ports:
            - { name: cachemeter, containerPort: 8722 }
          resources:
            requests: { cpu: 50m, memory: 256Mi }
            limits: { memory: 1Gi }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            - { name: cachemeter, mountPath: /etc/cachemeter, readOnly: true }
      volumes:
        - name: cachemeter
          configMap: { name: cachemeter }
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: cachemeter-sidecars
spec:
  selector:
    matchLabels: { cachemeter: sidecar }
  podMetricsEndpoints:
    - port: cachemeter
      authorization:
        credentials: { name: cachemeter, key: CACHEMETER_READ_TOKEN }
      relabelings:
        # The job of every other replica on this database.
        - { targetLabel: job, replacement: cachemeter }
