apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: cachemeter
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: cachemeter }
  endpoints:
    - port: http
      authorization:
        credentials: { name: cachemeter, key: CACHEMETER_READ_TOKEN }
      relabelings:
        # One job for each database, such as cachemeter-staging: the rules and the dashboard group by it.
        - { targetLabel: job, replacement: cachemeter }
