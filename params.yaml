# Every key is optional. null takes the default, which follows the data: the comments give the demo's, and then
# that for your own images. docs/settings.md explains the keys.
name: null # the MLflow experiment: demo, or the benchmark's name

data:
  benchmark: null # pmnist-5k; custom, once there is a path
  root: data/raw # published files are downloaded to here when missing
  tasks: null # only the first N tasks
  class_seed: null # shuffle the classes before they are cut into tasks
  path: null # your own images: a folder, or a zip, CSV, Parquet or .npz file
  classes_per_task: null # or `groups`, lists of class names; without either, all classes are one task
  image_size: null # the model's own, else 32

model: null # the benchmark's own; or a built-in network's name, module:callable, hf:NAME or timm:NAME
pretrained: false # take the weights of a module:callable as the base, in place of the first task's

sweep:
  methods: null # [halrp_plus, halrp, stl]; [halrp_plus]
  orders: null # [A, B, C]; A. Names, a count, lists of task ids, or all
  seeds: null # [0, 1]; 0
  fractions: null # [0.25, 1.0]; 1.0
  seeding: task # or position, as in the paper
  scenario: task # or class: the task is not given at test time

train:
  recipe: null # paper; best. Its fields (epochs, batch_size, lr, precision...) can be set here

methods: {} # settings, `halrp: {alpha: 0.8}`, or a named variant, `a95: {method: halrp, alpha: 0.95}`

run: # how and where, never what
  device: auto
  store: .store
  keep_models: all # or first (one trial per group), or none
  tracking_uri: null # MLFLOW_TRACKING_URI, else sqlite:///mlflow.db
  cpus_per_trial: auto
  gpus_per_trial: auto
  max_concurrent: auto
