# A Prometheus rule file. For the Prometheus operator, put `groups` under a PrometheusRule's spec.
groups:
  - name: gangop
    rules:
      - alert: GangopHasNoLeader
        expr: sum(gangop_leader) == 0 or absent(gangop_leader)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No gangop leads, so no gang starts or recovers. See the operator's log.
      - alert: GangopGangsStuck
        # Not by reason: a gang that times out and tries again changes it, which would reset `for`.
        expr: >-
          sum(gangop_gangs{phase=~"Pending|Admitted|Scheduled",
          reason!~"Suspended|WaitingForBaseGang|WaitingForReadiness|WaitingForStartupOrder"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Gangs have waited for 30m. Run gangop status -A, and gangop explain."
      - alert: GangopGangsDown
        expr: sum by (phase) (gangop_gangs{phase=~"Degraded|Failed"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Gangs are {{ $labels.phase }}. Run gangop status -A."
      - alert: GangopIdleGPUs
        expr: sum(rate(gangop_idle_gpu_seconds_total[5m])) >= 8
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Gangs that are not running have held 8 GPUs or more for 30m.
      - alert: GangopRestartLoop
        expr: sum by (reason) (increase(gangop_gang_restarts_total[30m])) > 5
        labels: {severity: warning}
        annotations:
          summary: "Gangs keep restarting with {{ $labels.reason }}."
      - alert: GangopSuspectNodes
        expr: max(gangop_suspect_nodes) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Gangs keep failing first on some nodes. `gangop status` names them.
      - alert: GangopWritesFailing
        expr: sum(rate(gangop_api_writes_total{code=~"0|401|429|5.."}[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The API server throttles or fails gangop's writes.
      - alert: GangopBacklog
        expr: sum(gangop_queue_depth{queue="sets"}) > 50
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Sets wait to be planned. Give the operator a whole core.
