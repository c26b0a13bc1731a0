# One sweep, on a cluster that is made for it and deleted afterwards. Needs KubeRay 1.6 or later.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: ucm-tce
  namespace: rsic
spec:
  entrypoint: rsic run jobs/ucm-tce.yaml  # from the image's working directory
  submissionMode: K8sJobMode  # the submitter's pod outlives the cluster, and keeps the log
  backoffLimit: 0  # KubeRay would retry any failure on a new cluster, even a bad spec
  # A new submitter submits only to a head that does not know the job. So a lost head resumes, and a failed run does not.
  submitterConfig: {backoffLimit: 5}
  activeDeadlineSeconds: 86400
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    # Naming v2 makes KubeRay set restartPolicy: Never, without which an idle worker would restart instead of leaving.
    autoscalerOptions: {version: v2, idleTimeoutSeconds: 600}
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "0"  # its cores are the driver's
        # The operator and the submitter reach it here. The NetworkPolicy of namespace.yaml is the fence.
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
                - {name: RSIC_WORKERS, value: "cpus=6,gpus=1,max=4"}  # keep in step with workerGroupSpecs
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
      labels: {app.kubernetes.io/component: submitter}  # the NetworkPolicy admits it by this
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
