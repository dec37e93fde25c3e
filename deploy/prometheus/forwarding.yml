# Passes on the alerts that cachemeter has raised. Load this only if cachemeter has no channel
# that reaches the same people, or they will hear of each alert twice.
groups:
  - name: cachemeter-forwarding
    rules:
      # While no replica can read the database, its gauges vanish, which is not a recovery. The rule then
      # repeats its own last result: for as long as the job is scraped, and for a day after it is removed.
      - record: job:cachemeter_alert_firing:last_known
        expr: |
          max by (job, alert, route, severity) (cachemeter_alert_firing)
          or (
            (job:cachemeter_alert_firing:last_known unless on (job) cachemeter_last_evaluation_timestamp_seconds)
            and on (job) present_over_time(up{job=~"cachemeter.*"}[1d])
          )

      - alert: CachemeterRouteAlert
        expr: job:cachemeter_alert_firing:last_known
        annotations:
          summary: "{{ $labels.alert }} on {{ $labels.route }}"
          description: The figures and the likely cause are on cachemeter's status page.
