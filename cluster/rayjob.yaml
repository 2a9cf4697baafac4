# One sweep on KubeRay 1.5.1 or later, which `authOptions` needs.
# Push the image of cluster/Dockerfile, fill in the REPLACE values, then:
#   kubectl create secret generic halrp --from-env-file=secrets.env
#   kubectl apply -f cluster/rayjob.yaml
# secrets.env has AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_DEFAULT_REGION and MLFLOW_TRACKING_URI.
# The pods are deleted when the job ends, so the store and the results must be in a bucket.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: halrp
spec:
  entrypoint: >-
    python -m pipeline.sweep experiments/cifar100-split-lenet.yaml --set run.device=cuda
    --set run.store=s3://REPLACE-bucket/store --out s3://REPLACE-bucket/results
  backoffLimit: 2 # a new attempt goes on from the store
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "0"
        disable-usage-stats: "true"
      template:
        spec:
          containers:
            - name: ray-head
              image: REPLACE-registry/halrp:latest
              envFrom:
                - secretRef:
                    name: halrp
              resources:
                limits:
                  cpu: "2"
                  memory: 8Gi
    workerGroupSpecs:
      - groupName: gpu
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: ray-worker
                image: REPLACE-registry/halrp:latest
                envFrom:
                  - secretRef:
                      name: halrp
                resources:
                  limits:
                    cpu: "8"
                    memory: 32Gi
                    nvidia.com/gpu: "1"
