# rsic on AWS: a CPU head node, and spot GPU worker nodes that run only while there is work. See docs/deployment.md.
# Replace every YOUR-... value. Keep the empty keys: Ray takes a missing key from its aws/defaults.yaml, which installs
# a nightly build of Ray and serves the dashboard on 0.0.0.0.
cluster_name: rsic
auth_mode: token  # `ray up` copies ~/.ray/auth_token to the nodes, and creates it if it is missing
max_workers: 4
upscaling_speed: 4
idle_timeout_minutes: 10

provider:
  type: aws
  region: YOUR-REGION
  cache_stopped_nodes: false  # a stopped node's disk is still billed

auth:
  ssh_user: ubuntu

# All nodes run one image (cluster/Dockerfile), so they have the same Python, Ray, rsic and Java. Never reuse a tag.
docker:
  image: YOUR-REGISTRY/rsic:YOUR-TAG
  container_name: rsic
  run_options:
    - --ulimit nofile=65536:65536
    - --env RSIC_STORE=s3://YOUR-BUCKET/rsic
    - --env AWS_DEFAULT_REGION=YOUR-REGION
    # This must match the worker types below. The quotes stop the shell from interpreting a ; between two types.
    - --env RSIC_WORKERS="cpus=8,gpus=1,max=4"
  worker_run_options:
    - --env NVIDIA_VISIBLE_DEVICES=all

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # keeps the head node's cores free for the driver
    node_config:
      InstanceType: m6i.xlarge
      # Ubuntu with Docker, the AWS CLI, NVIDIA's container toolkit and a CUDA 13 driver: a Deep Learning Base AMI.
      ImageId: YOUR-AMI
      # This profile must be able to access the bucket and the registry, launch instances and pass the workers' role.
      IamInstanceProfile: {Name: YOUR-HEAD-PROFILE}
      # Allow the group's own members, and SSH from your address. Ray's default group allows SSH from everywhere.
      SecurityGroupIds: [YOUR-SECURITY-GROUP]
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      # The account must have the role AWSServiceRoleForEC2Spot, which a new account does not have.
      InstanceMarketOptions: {MarketType: spot}
      ImageId: YOUR-AMI
      # This profile must be able to access the bucket and the registry. Ray assigns no default profile to workers.
      IamInstanceProfile: {Name: YOUR-WORKER-PROFILE}
      SecurityGroupIds: [YOUR-SECURITY-GROUP]
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}

initialization_commands:
  - aws ecr get-login-password --region YOUR-REGION | docker login --username AWS --password-stdin YOUR-REGISTRY
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

# A second `ray up` runs these commands again. `ray stop` is safe, because the containers run only this cluster's Ray.
head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
