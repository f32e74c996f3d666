# For `promtool test rules`. Broker a has the trouble, and b comes near it or has it only briefly.
rule_files: [../../packaging/monitoring/alerts.yml]

tests:
  - name: LeveretDown
    interval: 1m
    input_series:
      - {series: 'up{job="leveret", instance="a"}', values: 1 0 0}
      - {series: 'up{job="leveret", instance="b"}', values: 1 1 0}
      - {series: 'up{job="rabbitmq", instance="c"}', values: 0 0 0}
    alert_rule_test:
      - {alertname: LeveretDown, eval_time: 1m, exp_alerts: []}
      - alertname: LeveretDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: leveret, instance: a}
            exp_annotations: {summary: "a does not answer. See its log."}

  - name: LeveretNotScraped
    interval: 1m
    input_series:
      - {series: 'up{job="leveret", instance="a"}', values: 1 1 stale}
    alert_rule_test:
      - {alertname: LeveretNotScraped, eval_time: 6m, exp_alerts: []}
      - alertname: LeveretNotScraped
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, job: leveret}
            exp_annotations: {summary: "The job leveret has no target, so no other alert can fire."}

  - name: LeveretLinkDown
    interval: 1m
    input_series:
      - {series: 'leveret_links{job="leveret", instance="a", state="down"}', values: 1x4 0 1x5}
      - {series: 'leveret_links{job="leveret", instance="a", state="starting"}', values: 0x4 1 0x5}
      - {series: 'leveret_links{job="leveret", instance="b", state="down"}', values: 1x4 0x6}
      - {series: 'leveret_links{job="leveret", instance="b", state="paused"}', values: 1x11}
    alert_rule_test:
      - {alertname: LeveretLinkDown, eval_time: 9m, exp_alerts: []}
      - alertname: LeveretLinkDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: leveret, instance: a}
            exp_annotations: {summary: "A shovel or federation link of a moves nothing. Run leveret links list."}

  - name: LeveretRestarting
    interval: 1m
    input_series:
      - {series: 'rabbitmq_erlang_uptime_seconds{job="leveret", instance="a"}', values: 900 30 20 10}
      - {series: 'rabbitmq_erlang_uptime_seconds{job="leveret", instance="b"}', values: 900 30 90 10}
    alert_rule_test:
      - {alertname: LeveretRestarting, eval_time: 2m, exp_alerts: []}
      - alertname: LeveretRestarting
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, job: leveret, instance: a}
            exp_annotations: {summary: "a has restarted 3 times in 30 minutes."}

  - name: LeveretLeftDraining
    interval: 1m
    input_series:
      - {series: 'leveret_draining{job="leveret", instance="a"}', values: 1x15}
      - {series: 'leveret_draining{job="leveret", instance="b"}', values: 1x10 0x5}
    alert_rule_test:
      - {alertname: LeveretLeftDraining, eval_time: 14m, exp_alerts: []}
      - alertname: LeveretLeftDraining
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: leveret, instance: a}
            exp_annotations: {summary: "a refuses clients. Stop it, or run leveret drain --cancel."}

  - name: LeveretConnectionChurn
    interval: 1m
    input_series:
      - {series: 'rabbitmq_connections_closed_total{job="leveret", instance="a"}', values: 0+600x15}
      - {series: 'rabbitmq_connections_closed_total{job="leveret", instance="b"}', values: 0+240x15}
    alert_rule_test:
      - {alertname: LeveretConnectionChurn, eval_time: 10m, exp_alerts: []}
      - alertname: LeveretConnectionChurn
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: leveret, instance: a}
            exp_annotations: {summary: "10 connections to a end each second."}

  - name: LeveretPublishersBlocked
    interval: 1m
    input_series:
      - {series: 'leveret_blocked_seconds_total{job="leveret", instance="a"}', values: 0+30x5}
      - {series: 'leveret_blocked_seconds_total{job="leveret", instance="b"}', values: 0 0 30x3}
    alert_rule_test:
      - {alertname: LeveretPublishersBlocked, eval_time: 3m, exp_alerts: []}
      - alertname: LeveretPublishersBlocked
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: leveret, instance: a}
            exp_annotations: {summary: "a blocks publishers 50% of the time."}

  - name: LeveretMemoryAlarm
    interval: 1m
    input_series:
      - {series: 'rabbitmq_alarms_memory_used_watermark{job="leveret", instance="a"}', values: 0 1 1}
      - {series: 'rabbitmq_alarms_memory_used_watermark{job="leveret", instance="b"}', values: 0 1 0}
    alert_rule_test:
      - {alertname: LeveretMemoryAlarm, eval_time: 1m, exp_alerts: []}
      - alertname: LeveretMemoryAlarm
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: leveret, instance: a}
            exp_annotations: {summary: "a is at its memory limit. Consume, or raise the limit."}

  - name: LeveretMemoryBeyondLimit
    interval: 1m
    input_series:
      - {series: 'rabbitmq_process_resident_memory_bytes{job="leveret", instance="a"}', values: 200x5}
      - {series: 'rabbitmq_process_resident_memory_bytes{job="leveret", instance="b"}', values: 140x5}
      - {series: 'rabbitmq_resident_memory_limit_bytes{job="leveret", instance="a"}', values: 100x5}
      - {series: 'rabbitmq_resident_memory_limit_bytes{job="leveret", instance="b"}', values: 100x5}
    alert_rule_test:
      - {alertname: LeveretMemoryBeyondLimit, eval_time: 4m, exp_alerts: []}
      - alertname: LeveretMemoryBeyondLimit
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: leveret, instance: a}
            exp_annotations: {summary: "a takes 2 times its memory limit. Look for leaked queues."}

  - name: LeveretDiskAlarm
    interval: 1m
    input_series:
      - {series: 'rabbitmq_alarms_free_disk_space_watermark{job="leveret", instance="a"}', values: 0 1 1}
      - {series: 'rabbitmq_alarms_free_disk_space_watermark{job="leveret", instance="b"}', values: 0 1 0}
    alert_rule_test:
      - {alertname: LeveretDiskAlarm, eval_time: 1m, exp_alerts: []}
      - alertname: LeveretDiskAlarm
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: leveret, instance: a}
            exp_annotations: {summary: "a has no disk space for more messages."}

  - name: LeveretDiskFilling
    interval: 1m
    input_series:
      - {series: 'rabbitmq_disk_space_available_bytes{job="leveret", instance="a"}', values: 1000-4x20}
      - {series: 'rabbitmq_disk_space_available_bytes{job="leveret", instance="b"}', values: 1000-3x20}
      - {series: 'rabbitmq_disk_space_available_limit_bytes{job="leveret", instance="a"}', values: 100x20}
      - {series: 'rabbitmq_disk_space_available_limit_bytes{job="leveret", instance="b"}', values: 100x20}
    alert_rule_test:
      - {alertname: LeveretDiskFilling, eval_time: 15m, exp_alerts: []}
      - alertname: LeveretDiskFilling
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: leveret, instance: a}
            exp_annotations: {summary: "At this pace, the disk of a is full within 4 hours."}

  - name: LeveretDiskStalled
    interval: 1m
    input_series:
      - {series: 'leveret_alarms_slow_disk{job="leveret", instance="a"}', values: 0 1}
      - {series: 'leveret_alarms_slow_disk{job="leveret", instance="b"}', values: 0 0}
    alert_rule_test:
      - {alertname: LeveretDiskStalled, eval_time: 0m, exp_alerts: []}
      - alertname: LeveretDiskStalled
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, job: leveret, instance: a}
            exp_annotations: {summary: "The disk of a has left a request unanswered for 10 seconds."}

  - name: LeveretSlowSyncs
    interval: 1m
    input_series:
      - {series: 'leveret_sync_duration_seconds_bucket{job="leveret", instance="a", le="0.25"}', values: 0+980x15}
      - {series: 'leveret_sync_duration_seconds_bucket{job="leveret", instance="a", le="0.5"}', values: 0+1000x15}
      - {series: 'leveret_sync_duration_seconds_bucket{job="leveret", instance="a", le="+Inf"}', values: 0+1000x15}
      - {series: 'leveret_sync_duration_seconds_bucket{job="leveret", instance="b", le="0.25"}', values: 0+995x15}
      - {series: 'leveret_sync_duration_seconds_bucket{job="leveret", instance="b", le="0.5"}', values: 0+1000x15}
      - {series: 'leveret_sync_duration_seconds_bucket{job="leveret", instance="b", le="+Inf"}', values: 0+1000x15}
    alert_rule_test:
      - {alertname: LeveretSlowSyncs, eval_time: 10m, exp_alerts: []}
      - alertname: LeveretSlowSyncs
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: leveret, instance: a}
            exp_annotations: {summary: "Confirms on a wait for syncs, of which 1% take over 375ms."}

  - name: LeveretDescriptorsLow
    interval: 1m
    input_series:
      - {series: 'rabbitmq_process_open_fds{job="leveret", instance="a"}', values: 900x5}
      - {series: 'rabbitmq_process_open_fds{job="leveret", instance="b"}', values: 700x5}
      - {series: 'rabbitmq_process_max_fds{job="leveret", instance="a"}', values: 1000x5}
      - {series: 'rabbitmq_process_max_fds{job="leveret", instance="b"}', values: 1000x5}
    alert_rule_test:
      - {alertname: LeveretDescriptorsLow, eval_time: 4m, exp_alerts: []}
      - alertname: LeveretDescriptorsLow
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: leveret, instance: a}
            exp_annotations: {summary: "a uses 90% of its file descriptors."}

  - name: LeveretConnectionsRefused
    interval: 1m
    input_series:
      - {series: 'rabbitmq_alarms_file_descriptor_limit{job="leveret", instance="a"}', values: 0 1 1}
      - {series: 'rabbitmq_alarms_file_descriptor_limit{job="leveret", instance="b"}', values: 0 1 0}
    alert_rule_test:
      - {alertname: LeveretConnectionsRefused, eval_time: 1m, exp_alerts: []}
      - alertname: LeveretConnectionsRefused
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: leveret, instance: a}
            exp_annotations: {summary: "a has no file descriptors for more connections."}

  - name: LeveretMessagesLost
    interval: 1m
    input_series:
      - {series: 'leveret_messages_dropped_total{job="leveret", instance="a", reason="no_route"}', values: 0 0 1}
      - {series: 'leveret_messages_dropped_total{job="leveret", instance="b", reason="maxlen"}', values: 0 0 1}
    alert_rule_test:
      - {alertname: LeveretMessagesLost, eval_time: 1m, exp_alerts: []}
      - alertname: LeveretMessagesLost
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: leveret, instance: a, reason: no_route}
            exp_annotations: {summary: "a lost messages (no_route). Run leveret incidents."}

  - name: LeveretMessagesDropped
    interval: 1m
    input_series:
      - {series: 'leveret_messages_dropped_total{job="leveret", instance="a", reason="maxlen"}', values: 0 0 1}
      - {series: 'leveret_messages_dropped_total{job="leveret", instance="b", reason="expired"}', values: 0 0 1}
    alert_rule_test:
      - {alertname: LeveretMessagesDropped, eval_time: 1m, exp_alerts: []}
      - alertname: LeveretMessagesDropped
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, job: leveret, instance: a, reason: maxlen}
            exp_annotations: {summary: "A queue of a dropped messages at a limit (maxlen)."}

  - name: LeveretMessagesUnroutable
    interval: 1m
    input_series:
      - {series: 'rabbitmq_global_messages_unroutable_dropped_total{job="leveret", instance="a"}', values: 0 0 1}
      - {series: 'rabbitmq_global_messages_unroutable_dropped_total{job="leveret", instance="b"}', values: 7 7 0}
    alert_rule_test:
      - {alertname: LeveretMessagesUnroutable, eval_time: 1m, exp_alerts: []}
      - alertname: LeveretMessagesUnroutable
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, job: leveret, instance: a}
            exp_annotations: {summary: "Messages to a reached no queue. Run leveret incidents."}

  - name: LeveretQueueWithoutConsumer
    interval: 1m
    input_series:
      - {series: 'rabbitmq_queue_messages_ready{job="leveret", instance="a", vhost="/", queue="q"}', values: 5x15}
      - {series: 'rabbitmq_queue_consumers{job="leveret", instance="a", vhost="/", queue="q"}', values: 0x15}
      - {series: 'rabbitmq_queue_messages_ready{job="leveret", instance="b", vhost="/", queue="q"}', values: 5x15}
      - {series: 'rabbitmq_queue_consumers{job="leveret", instance="b", vhost="/", queue="q"}', values: 1x15}
      - {series: 'rabbitmq_queue_messages_ready{job="leveret", instance="totals"}', values: 5x15}
      - {series: 'rabbitmq_queue_consumers{job="leveret", instance="totals"}', values: 0x15}
    alert_rule_test:
      - {alertname: LeveretQueueWithoutConsumer, eval_time: 14m, exp_alerts: []}
      - alertname: LeveretQueueWithoutConsumer
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: leveret, instance: a, vhost: /, queue: q}
            exp_annotations: {summary: "Messages wait in q of vhost /, which has no consumer."}

  - name: LeveretBacklogGrowing
    interval: 1m
    input_series:
      - {series: 'rabbitmq_queue_messages_ready{job="leveret", instance="a", vhost="/", queue="q"}', values: 2000+50x20}
      - {series: 'rabbitmq_queue_messages_ready{job="leveret", instance="b", vhost="/", queue="q"}', values: 9000-50x20}
      - {series: 'rabbitmq_queue_messages_ready{job="leveret", instance="short", vhost="/", queue="q"}', values: 0+10x20}
      - {series: 'rabbitmq_queue_messages_ready{job="leveret", instance="totals"}', values: 2000+50x20}
    alert_rule_test:
      - {alertname: LeveretBacklogGrowing, eval_time: 15m, exp_alerts: []}
      - alertname: LeveretBacklogGrowing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: leveret, instance: a, vhost: /, queue: q}
            exp_annotations: {summary: "q of vhost / keeps growing. Run leveret diagnose."}

  - name: LeveretDeadLettersHeld
    interval: 1m
    input_series:
      - {series: 'leveret_queue_dead_letters_held{job="leveret", instance="a", vhost="/", queue="q"}', values: 3x15}
      - {series: 'leveret_queue_dead_letters_held{job="leveret", instance="b", vhost="/", queue="q"}', values: 3x10 0x5}
    alert_rule_test:
      - {alertname: LeveretDeadLettersHeld, eval_time: 14m, exp_alerts: []}
      - alertname: LeveretDeadLettersHeld
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: leveret, instance: a, vhost: /, queue: q}
            exp_annotations: {summary: "No queue takes the dead letters of q of vhost /."}

  - name: LeveretNoLeader
    interval: 15s
    input_series:
      - {series: 'leveret_cluster_has_leader{job="leveret", instance="a"}', values: 1 1 0x6}
      - {series: 'leveret_cluster_has_leader{job="leveret", instance="b"}', values: 1 1 0 1x4 0}
    alert_rule_test:
      - {alertname: LeveretNoLeader, eval_time: 1m, exp_alerts: []}
      - alertname: LeveretNoLeader
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: leveret, instance: a}
            exp_annotations: {summary: "a has no leader, and serves nobody. Run leveret cluster status."}

  # The lead goes from b to c meanwhile. Node a is cut off, so to it the others are down.
  - name: LeveretMemberDown
    interval: 1m
    input_series:
      - {series: 'leveret_cluster_leader{job="leveret", instance="a"}', values: 0 0 0}
      - {series: 'leveret_cluster_leader{job="leveret", instance="b"}', values: 1 1 0}
      - {series: 'leveret_cluster_leader{job="leveret", instance="c"}', values: 0 0 1}
      - {series: 'leveret_cluster_member_up{job="leveret", instance="a", member="b"}', values: 0 0 0}
      - {series: 'leveret_cluster_member_up{job="leveret", instance="b", member="a"}', values: 0 0 0}
      - {series: 'leveret_cluster_member_up{job="leveret", instance="c", member="a"}', values: 0 0 0}
      - {series: 'leveret_cluster_member_up{job="leveret", instance="c", member="b"}', values: 1 1 1}
    alert_rule_test:
      - {alertname: LeveretMemberDown, eval_time: 1m, exp_alerts: []}
      - alertname: LeveretMemberDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: leveret, member: a}
            exp_annotations: {summary: "The leader does not hear from a. Another failure may stop the cluster."}

  # Member d is down, which is the other alert.
  - name: LeveretMemberBehind
    interval: 1m
    input_series:
      - {series: 'leveret_cluster_leader{job="leveret", instance="c"}', values: 1x15}
      - {series: 'leveret_cluster_member_up{job="leveret", instance="c", member="a"}', values: 1x15}
      - {series: 'leveret_cluster_member_up{job="leveret", instance="c", member="b"}', values: 1x15}
      - {series: 'leveret_cluster_member_up{job="leveret", instance="c", member="d"}', values: 0x15}
      - {series: 'leveret_cluster_member_caught_up{job="leveret", instance="c", member="a"}', values: 0x15}
      - {series: 'leveret_cluster_member_caught_up{job="leveret", instance="c", member="b"}', values: 0x10 1x5}
      - {series: 'leveret_cluster_member_caught_up{job="leveret", instance="c", member="d"}', values: 0x15}
    alert_rule_test:
      - {alertname: LeveretMemberBehind, eval_time: 14m, exp_alerts: []}
      - alertname: LeveretMemberBehind
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: leveret, member: a}
            exp_annotations: {summary: "a does not catch up with the leader. Check its disk and network."}

  - name: LeveretFrequentElections
    interval: 1m
    input_series:
      - {series: 'leveret_cluster_elections_total{job="leveret", instance="a"}', values: 0x10 1+1x5}
      - {series: 'leveret_cluster_elections_total{job="leveret", instance="b"}', values: 0x10 1 2 3 3 3}
    alert_rule_test:
      - {alertname: LeveretFrequentElections, eval_time: 13m, exp_alerts: []}
      - alertname: LeveretFrequentElections
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: leveret, instance: a}
            exp_annotations: {summary: "a sees the leader change often, and clients reconnect each time."}

  # The stream grows and has no consumer, which is no trouble.
  - name: A stream is no backlog
    interval: 1m
    input_series:
      - {series: 'rabbitmq_queue_messages_ready{job="leveret", vhost="/", queue="log"}', values: 2000+100x30}
      - {series: 'rabbitmq_queue_consumers{job="leveret", vhost="/", queue="log"}', values: 0x30}
      - {series: 'leveret_stream_next_offset{job="leveret", vhost="/", queue="log"}', values: 2000+100x30}
    alert_rule_test:
      - {alertname: LeveretQueueWithoutConsumer, eval_time: 30m, exp_alerts: []}
      - {alertname: LeveretBacklogGrowing, eval_time: 30m, exp_alerts: []}

  # Consumer b is further behind, and catching up.
  - name: LeveretStreamLagGrowing
    interval: 1m
    input_series:
      - {series: 'leveret_stream_consumer_lag{job="leveret", vhost="/", queue="log", consumer_tag="a"}', values: 2000+100x20}
      - {series: 'leveret_stream_consumer_lag{job="leveret", vhost="/", queue="log", consumer_tag="b"}', values: 90000-100x20}
    alert_rule_test:
      - {alertname: LeveretStreamLagGrowing, eval_time: 15m, exp_alerts: []}
      - alertname: LeveretStreamLagGrowing
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: leveret, vhost: /, queue: log, consumer_tag: a}
            exp_annotations: {summary: "a falls behind in log of vhost /."}

  - name: LeveretQueueLeftPaused
    interval: 1m
    input_series:
      - {series: 'leveret_queue_paused{job="leveret", vhost="/", queue="a"}', values: 1x60}
      - {series: 'leveret_queue_paused{job="leveret", vhost="/", queue="b"}', values: 1x50 stale}
    alert_rule_test:
      - {alertname: LeveretQueueLeftPaused, eval_time: 59m, exp_alerts: []}
      - alertname: LeveretQueueLeftPaused
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: warning, job: leveret, vhost: /, queue: a}
            exp_annotations: {summary: "a of vhost / is paused. Run leveret queues resume."}
