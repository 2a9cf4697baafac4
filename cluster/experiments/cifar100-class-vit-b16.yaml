# The field's class-incremental protocol: CIFAR-100 in 10 tasks, in the class order of seed 1993, on a ViT-B/16 that
# was pretrained on ImageNet-21k, at 224 pixels from 0 to 1. RanPAC's published last accuracy is 92.2.
# It needs a GPU, and the timm extra.
name: cifar100-class-vit-b16
data:
  benchmark: cifar100-split
  class_seed: 1993
  normalize: false
model: timm:vit_base_patch16_224.augreg_in21k
sweep:
  scenario: class
  methods: [halrp_plus, ranpac]
  orders: A
  seeds: [0, 1, 2]
  fractions: 1.0
train:
  validation: 0.0
run:
  keep_models: first
