# Example alert rules for Prometheus. They expect one job, named crushstore, for the cluster.
# Every manager reports the whole cluster, so each rule folds the scraped instances into one alert.
groups:
  - name: crushstore
    rules:
      - alert: CrushstoreUnseen
        expr: absent(crushstore_monitors_reachable{job="crushstore"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No manager answers, or none reaches a monitor, so the other alerts are blind.
      - alert: CrushstoreDataUnavailable
        expr: sum by (job) (max by (job, state) (crushstore_pgs{state=~"waiting|down"})) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} PGs cannot be read or written. Run: crushstore status"
      - alert: CrushstoreError
        expr: max by (job, code) (crushstore_problems{severity="error", code!~"pgs_waiting|pgs_down"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The cluster reports {{ $labels.code }}. Run: crushstore status"
      - alert: CrushstoreCopiesMissing
        expr: max by (job) (crushstore_pgs{state="degraded"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} PGs are still short of a copy."
      - alert: CrushstoreFragmentsMissing
        expr: max by (job) (crushstore_chunks{state="degraded"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} chunks are still short of a fragment."
      - alert: CrushstoreOsdDown
        expr: max by (job, host, osd) (crushstore_osd_up) == 0 unless on (job) crushstore_maintenance == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "osd.{{ $labels.osd }} on {{ $labels.host }} is down."
      - alert: CrushstoreMonitorOutOfQuorum
        expr: max by (job, host) (crushstore_monitor_in_quorum) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The monitor on {{ $labels.host }} is down, or cut off from the quorum."
      - alert: CrushstoreHostSilent
        expr: max by (job, host) (crushstore_host_up) == 0 unless on (job) crushstore_maintenance == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Host {{ $labels.host }} has stopped reporting."
      - alert: CrushstoreDaemonDown
        expr: max by (job, host, daemon) (crushstore_daemon_up{daemon!~"osd.*"}) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.daemon }} on {{ $labels.host }} does not start. See its log."
      - alert: CrushstoreDaemonCrashing
        expr: max by (job, host, daemon) (increase(crushstore_daemon_restarts_total[15m])) > 2.5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.daemon }} on {{ $labels.host }} keeps crashing. See its log."
      - alert: CrushstoreDriveFilling
        expr: min by (job, host, osd) (crushstore_osd_free_bytes / crushstore_osd_size_bytes) < 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The drive of osd.{{ $labels.osd }} has {{ $value | humanizePercentage }} free."
      - alert: CrushstoreDamageFound
        expr: max by (job, host, osd) (increase(crushstore_osd_damaged_records_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "osd.{{ $labels.osd }} found damaged copies, its own or a peer's. Its log says whose."
      - alert: CrushstoreRequestsFailing
        expr: |
          max by (job, host) (
            sum by (job, instance, host) (rate(crushstore_gateway_requests_total{code=~"5..", code!="501"}[5m]))
            / sum by (job, instance, host) (rate(crushstore_gateway_requests_total[5m]))
          ) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests to {{ $labels.host }} fail."
      - alert: CrushstoreBucketNearQuota
        expr: max by (job, bucket) (crushstore_bucket_used_bytes / crushstore_bucket_quota_bytes) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Bucket {{ $labels.bucket }} holds {{ $value | humanizePercentage }} of its quota."
      - alert: CrushstoreMaintenanceLeftOn
        expr: max by (job) (crushstore_maintenance) == 1
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: "Nothing heals until you run: crushstore maintenance off"
