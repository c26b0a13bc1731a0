# The benchmark runs in one pod that starts its own Ray, so it needs no KubeRay and opens no port.
# It benchmarks the image that is tagged `nightly`, so push that tag whenever main changes.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: rsic-nightly
  namespace: rsic
spec:
  schedule: "7 1 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 1800
  jobTemplate:
    spec:
      backoffLimit: 0  # a regression fails the job, and must not be retried
      activeDeadlineSeconds: 18000
      template:
        spec:
          restartPolicy: Never
          serviceAccountName: rsic
          securityContext: {runAsNonRoot: true, runAsUser: 1000}
          # Timings are comparable only on the same type of hardware.
          nodeSelector: {node.kubernetes.io/instance-type: g5.2xlarge}
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: nightly
              image: YOUR-REGISTRY/rsic:nightly
              imagePullPolicy: Always
              command: [rsic, nightly, jobs/ucm-nightly.yaml]
              env:
                - {name: RSIC_STORE, value: "s3://YOUR-BUCKET/rsic"}
                - name: RSIC_WEBHOOK
                  valueFrom:
                    secretKeyRef: {name: rsic-webhook, key: url, optional: true}
              resources:
                limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: 1}
              volumeMounts:
                - {name: shared-memory, mountPath: /dev/shm}
          volumes:
            - name: shared-memory  # for Ray's object store; a container's default is only 64 MB
              emptyDir: {medium: Memory}
---
# A nightly run that never started cannot report its own failure. This check then fails,
# because at 09:07 the previous day's run ended more than 26 hours ago.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: rsic-nightly-check
  namespace: rsic
spec:
  schedule: "7 9 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0
      activeDeadlineSeconds: 1800
      template:
        spec:
          restartPolicy: Never
          serviceAccountName: rsic
          securityContext: {runAsNonRoot: true, runAsUser: 1000}
          containers:
            - name: check
              image: YOUR-REGISTRY/rsic:nightly
              command: [rsic, nightly, jobs/ucm-nightly.yaml, --check]
              env:
                - {name: RSIC_STORE, value: "s3://YOUR-BUCKET/rsic"}
                - name: RSIC_WEBHOOK
                  valueFrom:
                    secretKeyRef: {name: rsic-webhook, key: url, optional: true}
              resources:
                limits: {cpu: "1", memory: 2Gi}
