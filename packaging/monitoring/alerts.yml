# Each rule names the job, because a RabbitMQ in the same Prometheus has the same metrics.
groups:
  - name: leveret-broker
    rules:
      - alert: LeveretDown
        expr: up{job="leveret"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer. See its log."

      - alert: LeveretNotScraped
        expr: absent(up{job="leveret"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The job leveret has no target, so no other alert can fire.

      - alert: LeveretLinkDown
        expr: sum without (state) (leveret_links{job="leveret", state=~"starting|down|blocked"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A shovel or federation link of {{ $labels.instance }} moves nothing. Run leveret links list."

      - alert: LeveretRestarting
        expr: resets(rabbitmq_erlang_uptime_seconds{job="leveret"}[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has restarted {{ $value }} times in 30 minutes."

      - alert: LeveretLeftDraining
        expr: leveret_draining{job="leveret"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses clients. Stop it, or run leveret drain --cancel."

      - alert: LeveretConnectionChurn
        expr: rate(rabbitmq_connections_closed_total{job="leveret"}[5m]) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanize }} connections to {{ $labels.instance }} end each second."

  - name: leveret-resources
    rules:
      # The share of time also shows blocks that begin and end between two scrapes.
      - alert: LeveretPublishersBlocked
        expr: rate(leveret_blocked_seconds_total{job="leveret"}[2m]) > 0.1
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} blocks publishers {{ $value | humanizePercentage }} of the time."

      # Being near the limit is no reason for an alert, since queues then page out.
      - alert: LeveretMemoryAlarm
        expr: rabbitmq_alarms_memory_used_watermark{job="leveret"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is at its memory limit. Consume, or raise the limit."

      - alert: LeveretMemoryBeyondLimit
        expr: >-
          rabbitmq_process_resident_memory_bytes{job="leveret"}
          / rabbitmq_resident_memory_limit_bytes{job="leveret"} > 1.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} takes {{ $value | humanize }} times its memory limit. Look for leaked queues."

      - alert: LeveretDiskAlarm
        expr: rabbitmq_alarms_free_disk_space_watermark{job="leveret"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has no disk space for more messages."

      - alert: LeveretDiskFilling
        expr: >-
          predict_linear(rabbitmq_disk_space_available_bytes{job="leveret"}[1h], 4 * 3600)
          < rabbitmq_disk_space_available_limit_bytes{job="leveret"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "At this pace, the disk of {{ $labels.instance }} is full within 4 hours."

      - alert: LeveretDiskStalled
        expr: leveret_alarms_slow_disk{job="leveret"} == 1
        labels: {severity: critical}
        annotations:
          summary: "The disk of {{ $labels.instance }} has left a request unanswered for 10 seconds."

      - alert: LeveretSlowSyncs
        expr: histogram_quantile(0.99, rate(leveret_sync_duration_seconds_bucket{job="leveret"}[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Confirms on {{ $labels.instance }} wait for syncs, of which 1% take over {{ $value | humanizeDuration }}."

      - alert: LeveretDescriptorsLow
        expr: rabbitmq_process_open_fds{job="leveret"} / rabbitmq_process_max_fds{job="leveret"} > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its file descriptors."

      - alert: LeveretConnectionsRefused
        expr: rabbitmq_alarms_file_descriptor_limit{job="leveret"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has no file descriptors for more connections."

  - name: leveret-messages
    rules:
      - alert: LeveretMessagesLost
        expr: increase(leveret_messages_dropped_total{job="leveret", reason=~"cycle|no_route|target_full|damaged"}[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} lost messages ({{ $labels.reason }}). Run leveret incidents."

      # Expiry, rejection and purging are left out, since applications drop messages so on purpose.
      - alert: LeveretMessagesDropped
        expr: increase(leveret_messages_dropped_total{job="leveret", reason=~"maxlen|refused|delivery_limit|queue_expired"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A queue of {{ $labels.instance }} dropped messages at a limit ({{ $labels.reason }})."

      - alert: LeveretMessagesUnroutable
        expr: increase(rabbitmq_global_messages_unroutable_dropped_total{job="leveret"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Messages to {{ $labels.instance }} reached no queue. Run leveret incidents."

  # Only the nodes of a cluster have these metrics. Scrape each node, and not a load balancer.
  - name: leveret-cluster
    rules:
      - alert: LeveretNoLeader
        expr: leveret_cluster_has_leader{job="leveret"} == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has no leader, and serves nobody. Run leveret cluster status."

      # These two go by what the leader sees. Its instance is left out, so that a failover keeps the alert.
      - alert: LeveretMemberDown
        expr: >-
          max without (instance) (
            leveret_cluster_member_up{job="leveret"} == 0
            and on (instance) leveret_cluster_leader{job="leveret"} == 1
          )
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The leader does not hear from {{ $labels.member }}. Another failure may stop the cluster."

      - alert: LeveretMemberBehind
        expr: >-
          max without (instance) (
            leveret_cluster_member_caught_up{job="leveret"} == 0
            and leveret_cluster_member_up{job="leveret"} == 1
            and on (instance) leveret_cluster_leader{job="leveret"} == 1
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.member }} does not catch up with the leader. Check its disk and network."

      # A rolling upgrade of three nodes changes the leader three times at most.
      - alert: LeveretFrequentElections
        expr: increase(leveret_cluster_elections_total{job="leveret"}[15m]) > 4
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} sees the leader change often, and clients reconnect each time."

  # These need /metrics/per-object. The totals of /metrics have the same names, and no queue.
  # A stream is meant to keep its messages, so only the lag of its consumers counts.
  - name: leveret-queues
    rules:
      - alert: LeveretQueueWithoutConsumer
        expr: >-
          rabbitmq_queue_messages_ready{job="leveret", queue!=""} > 0
          and rabbitmq_queue_consumers{job="leveret"} == 0
          unless leveret_stream_next_offset{job="leveret"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Messages wait in {{ $labels.queue }} of vhost {{ $labels.vhost }}, which has no consumer."

      - alert: LeveretBacklogGrowing
        expr: >-
          rabbitmq_queue_messages_ready{job="leveret", queue!=""} > 1000
          and deriv(rabbitmq_queue_messages_ready{job="leveret"}[10m]) > 0
          unless leveret_stream_next_offset{job="leveret"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} of vhost {{ $labels.vhost }} keeps growing. Run leveret diagnose."

      - alert: LeveretDeadLettersHeld
        expr: leveret_queue_dead_letters_held{job="leveret"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "No queue takes the dead letters of {{ $labels.queue }} of vhost {{ $labels.vhost }}."

      - alert: LeveretStreamLagGrowing
        expr: >-
          leveret_stream_consumer_lag{job="leveret"} > 1000
          and deriv(leveret_stream_consumer_lag{job="leveret"}[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.consumer_tag }} falls behind in {{ $labels.queue }} of vhost {{ $labels.vhost }}."

      - alert: LeveretQueueLeftPaused
        expr: leveret_queue_paused{job="leveret"} == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} of vhost {{ $labels.vhost }} is paused. Run leveret queues resume."
