# Ray's cluster launcher on AWS. Fill in the four REPLACE values, then, from the repository's root
# on a machine inside the VPC:
#   pip install boto3 && ray up cluster/launcher.yaml
#   ray dashboard cluster/launcher.yaml      # an SSH tunnel to 127.0.0.1:8265
cluster_name: halrp
auth_mode: token
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1
  use_internal_ips: true
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

# A security group is named so that Ray makes none of its own, which would open SSH to the world.
# It must allow all traffic between its members, and SSH from your machine.
available_node_types:
  head:
    resources: { CPU: 0 } # it drives the sweep and trains nothing
    node_config:
      InstanceType: m6i.xlarge
      <<: &node
        ImageId: REPLACE-ami-with-nvidia-driver-and-python3.14
        SubnetIds: [REPLACE-private-subnet]
        SecurityGroupIds: [REPLACE-security-group]
        IamInstanceProfile: { Name: REPLACE-profile-for-ec2-and-your-bucket }
        BlockDeviceMappings: [{ DeviceName: /dev/sda1, Ebs: { VolumeSize: 200 } }]
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {}
    node_config:
      InstanceType: g6e.2xlarge # its GPU has 48 GB: APD on tinyimagenet-40-alexnet needs over 20 GiB
      <<: *node
head_node_type: head

file_mounts:
  ~/halrp: .
rsync_exclude: ["**/.git", "**/.git/**"]
rsync_filter: [.gitignore]

setup_commands:
  - make -C ~/halrp setup
  - grep -q halrp/.venv ~/.bashrc || echo 'export PATH="$HOME/halrp/.venv/bin:$PATH"' >> ~/.bashrc
head_setup_commands: [] # `make setup` brings boto3, which the autoscaler needs

head_start_ray_commands:
  - ray stop
  - >-
    cd ~/halrp && ulimit -n 65536 && RAY_USAGE_STATS_REPORT_URL=disabled
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536 && ray start --address=$RAY_HEAD_IP:6379
