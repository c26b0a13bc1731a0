# A long-running cluster for `ray job submit`. Its GPU workers run only while there is work.
# It needs KubeRay 1.6 or later, which generates the token and keeps it in the Secret `rsic`. See docs/deployment.md.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: rsic
  namespace: rsic
spec:
  rayVersion: "2.61.0"
  authOptions: {mode: token}
  enableInTreeAutoscaling: true
  # With version: v2, KubeRay sets restartPolicy: Never. Otherwise an idle worker would restart instead of leaving.
  autoscalerOptions: {version: v2, idleTimeoutSeconds: 600}
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams:
      num-cpus: "0"  # keeps the head node's cores free for the driver
      dashboard-host: 127.0.0.1  # `kubectl port-forward` can reach this address; KubeRay's default is 0.0.0.0
      disable-usage-stats: "true"
    template:
      spec:
        serviceAccountName: rsic
        securityContext: &user {runAsNonRoot: true, runAsUser: 1000}
        containers:
          - name: head
            image: &image YOUR-REGISTRY/rsic:YOUR-TAG
            env: &env
              - {name: RSIC_STORE, value: "s3://YOUR-BUCKET/rsic"}
              - {name: RSIC_WORKERS, value: "cpus=6,gpus=1,max=4"}  # must match workerGroupSpecs
            resources:
              limits: {cpu: "2", memory: 12Gi}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 4
      rayStartParams: {}
      template:
        spec:
          serviceAccountName: rsic
          securityContext: *user
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: worker
              image: *image
              env: *env
              resources:
                limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: 1}
