groups:
  - name: meitner
    rules:
      - alert: MeitnerRepositoryStalled
        expr: max by (repository_namespace, repository) (meitner_repository_stalled) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The newest commit of {{ $labels.repository }} cannot go live.
          description: The Release before it serves. See `meitner status -n {{ $labels.repository_namespace }}`.
      - alert: MeitnerRepositoryNotReady
        expr: max by (repository_namespace, repository) (meitner_repository_ready + meitner_repository_stalled) == 0
        for: 45m
        labels: {severity: warning}
        annotations:
          summary: Repository {{ $labels.repository }} has been fetching or deploying for long.
          description: See `meitner status -n {{ $labels.repository_namespace }}`.
      - alert: MeitnerFunctionFailing
        expr: >-
          sum by (function_namespace, function_name) (rate(fission_function_calls_total{code=~"5.."}[5m]))
          / sum by (function_namespace, function_name) (rate(fission_function_calls_total[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of the calls of {{ $labels.function_name }} fail.
          description: See `meitner logs -n {{ $labels.function_namespace }} {{ $labels.function_name }}`.
      - alert: MeitnerFunctionDoesNotStart
        expr: sum by (function_namespace, function_name) (increase(fission_function_cold_start_errors_total[10m])) > 3
        labels: {severity: warning}
        annotations:
          summary: Instances of {{ $labels.function_name }} fail to start.
          description: See `kubectl -n {{ $labels.function_namespace }} describe function {{ $labels.function_name }}`.
      - alert: MeitnerTriggersTurnedAway
        expr: sum by (function_namespace, kind) (rate(meitner_trigger_calls_total{result="not_run"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The calls of a {{ $labels.kind }} do not reach its function.
          description: See `meitner status -n {{ $labels.function_namespace }}`.
      - alert: MeitnerJobsWaiting
        expr: max(meitner_store_oldest_due_seconds) > 600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Background jobs have been due for over ten minutes.
          description: They come faster than their functions may run them. See `meitner jobs list` in each namespace.
      - alert: MeitnerDeadLetters
        expr: max(delta(meitner_store_dead_letters[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: Background jobs have become dead letters in the last hour.
          description: See `meitner jobs list` in each namespace, and retry or cancel them.
      - alert: MeitnerStoreRefusesWork
        expr: sum by (result) (rate(meitner_store_operations_total{result=~"quota|disk_full"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The durable store refuses new work, with the result {{ $labels.result }}.
          description: Raise statestore.quotas, or enlarge the store's disk. Work that was accepted goes on.
      - alert: MeitnerStoreDown
        expr: max(meitner_store_up) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The durable store cannot reach its database.
          description: Jobs and runs stand still, and calls for state fail. See the log of storagesvc.
      - alert: MeitnerRoutersDown
        expr: absent(fission_router_routes)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No router reports.
          description: Either no function can be called, or Prometheus cannot scrape the routers.
