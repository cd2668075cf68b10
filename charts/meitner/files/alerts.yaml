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
      - alert: MeitnerRoutersDown
        expr: absent(fission_router_routes)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No router reports.
          description: Either no function can be called, or Prometheus cannot scrape the routers.
