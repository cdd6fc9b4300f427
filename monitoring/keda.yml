# Scales the Deployment `load-orders` on the backlog of its pipeline, with KEDA's Prometheus scaler.
# More workers help on `jetstream`, `amqp-queue` and `sqs`. On `amqp-stream` they would only stand by.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: load-orders
spec:
  scaleTargetRef:
    name: load-orders
  # The workers report the backlog, so one must stay. To scale to zero, use KEDA's scaler for your broker.
  minReplicaCount: 1
  maxReplicaCount: 10
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring.svc:9090
        # The units that one worker should have in front of it.
        threshold: "1000"
        # The backlog is absent while the broker cannot be read. That must not count as zero.
        ignoreNullValues: "false"
        # Parked units do not count, and nothing does while every worker is paused or suspended: more workers would not help.
        query: (max(feedmill_backlog_units{pipeline="load-orders"}) - (max(feedmill_parked_units{pipeline="load-orders"}) or vector(0))) * max(feedmill_active{pipeline="load-orders"})
