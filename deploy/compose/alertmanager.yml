# After a change: docker compose restart alertmanager
route:
  receiver: on-call
  group_by: [alertname, route]

receivers:
  # Until you add slack_configs, pagerduty_configs or the like here, alerts only show on Alertmanager's page.
  - name: on-call
