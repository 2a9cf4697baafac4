# Every key is optional, and shown with its default. docs/settings.md explains them.
name: demo # the MLflow experiment

data:
  benchmark: pmnist-5k
  root: data/raw # published files are downloaded to here when missing
  tasks: null # only the first N tasks
  path: null # benchmark custom: an image folder, Parquet or .npz
  classes_per_task: null # benchmark custom: or `groups`, lists of class names
  image_size: null # benchmark custom

model: null # the benchmark's own; or lenet, lenet_wide, alexnet, resnet18, mlp, module:callable
pretrained: false # take the model's weights as the base, in place of the first task's

sweep:
  methods: [halrp, stl]
  orders: [A, B, C] # names, a count, lists of task ids, or all
  seeds: [0, 1]
  fractions: [0.25, 1.0]
  seeding: task # or position, as in the paper

train:
  recipe: paper # its fields (epochs, batch_size, lr, precision...) can be set here

methods: {} # settings, `halrp: {alpha: 0.8}`, or a named variant, `a95: {method: halrp, alpha: 0.95}`

run: # how and where, never what
  device: auto
  store: .store
  keep_models: all # or first (one trial per group), or none
  tracking_uri: null # MLFLOW_TRACKING_URI, else sqlite:///mlflow.db
  cpus_per_trial: auto
  gpus_per_trial: auto
  max_concurrent: auto
