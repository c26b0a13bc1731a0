# Runs one sweep on a temporary cluster, which is deleted afterwards. It needs KubeRay 1.6 or later.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: ucm-tce
  namespace: rsic
spec:
  entrypoint: rsic run jobs/ucm-tce.yaml  # the path is relative to the image's working directory
  submissionMode: K8sJobMode  # the submitter's pod outlives the cluster, and keeps the log
  backoffLimit: 0  # KubeRay would retry any failure on a new cluster, even an invalid spec
  # A new submitter submits the job only if the head node does not know it yet.
  # The run therefore resumes after the head node is lost, but a failed run is not retried.
  submitterConfig: {backoffLimit: 5}
  activeDeadlineSeconds: 86400
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    # With version: v2, KubeRay sets restartPolicy: Never. Otherwise an idle worker would restart instead of leaving.
    autoscalerOptions: {version: v2, idleTimeoutSeconds: 600}
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "0"  # keeps the head node's cores free for the driver
        # The operator and the submitter need the dashboard. The NetworkPolicy in namespace.yaml blocks other clients.
        dashboard-host: 0.0.0.0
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
  # KubeRay adds the command and the token.
  submitterPodTemplate:
    metadata:
      labels: {app.kubernetes.io/component: submitter}  # the NetworkPolicy allows this pod by its label
    spec:
      restartPolicy: Never
      serviceAccountName: rsic
      securityContext: *user
      containers:
        - name: submitter
          image: *image
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {cpu: "1", memory: 1Gi}
