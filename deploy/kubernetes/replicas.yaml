# Two replicas on one PostgreSQL. Apps post to http://cachemeter:8722.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cachemeter
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: cachemeter }
  template:
    metadata:
      labels: { app.kubernetes.io/name: cachemeter }
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 40
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: cachemeter }
      containers:
        - name: cachemeter
          image: cachemeter
          env:
            - { name: CACHEMETER_CONFIG, value: /etc/cachemeter/cachemeter.toml }
            # Named, so that a pod cannot start without it and fall back to a SQLite file of its own.
            - name: CACHEMETER_DATABASE_URL
              valueFrom:
                secretKeyRef: { name: cachemeter, key: CACHEMETER_DATABASE_URL }
          envFrom:
            - secretRef: { name: cachemeter }
          ports:
            - { name: cachemeter, containerPort: 8722 }
          startupProbe:
            httpGet: { path: /healthz, port: cachemeter }
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: { path: /healthz, port: cachemeter }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: cachemeter }
            timeoutSeconds: 8
          lifecycle:
            preStop: # until the Service has stopped sending here
              exec: { command: [sleep, "5"] }
          resources:
            requests: { cpu: 100m, memory: 256Mi }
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
apiVersion: v1
kind: Service
metadata:
  name: cachemeter
  labels: { app.kubernetes.io/name: cachemeter }
spec:
  selector: { app.kubernetes.io/name: cachemeter }
  ports:
    - { name: http, port: 8722, targetPort: cachemeter }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: cachemeter
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow # so that a database outage does not block a node's drain
  selector:
    matchLabels: { app.kubernetes.io/name: cachemeter }
