apiVersion: fission.io/v1
kind: TimeTrigger
metadata:
  name: quarter-hourly
spec:
  # Five fields, or six with seconds first. `@every 90s` and `@daily` work too.
  cron: CRON_TZ=Europe/Berlin */15 * * * *
  functionref:
    name: hello
