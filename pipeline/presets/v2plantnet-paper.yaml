# Preset v2plantnet-paper: the protocol and every study of doi:10.1038/s41598-025-27393-z.
#   make run DATA=plantvillage PRESET=v2plantnet-paper
# Cost: 20 trials. On 2 CPU cores, V²PlantNet's nine take about 50 minutes each for 6,600 photos, and
# most of the others far longer. The run prints an estimate first. For a laptop, lower `scale`.
# A line marked "Ours" holds a value that the paper leaves open. docs/papers.md maps each of its
# tables and figures to the report.
format: 1

scale: 1  # The fraction of the training to do. Use 0.01, for example, for a short run on a laptop.

sources:  # `leafproof init . --data SOURCE` sets this.
  photos: data/sources/sample.yaml

data:
  size: 256  # Photos are decoded once, to squares of this many pixels.

split:
  by: photo  # The paper's. It overstates accuracy, and the leak check shows by how much.
  val: 0.15
  test: 0.15
  folds: 5
  seed: 0

augment:
  paper:  # The steps are the paper's. Ours: every range. border_mode 4 mirrors the edges.
    - Affine: {rotate: [-20, 20], translate_percent: [-0.1, 0.1], scale: [0.9, 1.1], shear: [-5, 5], keep_ratio: true, border_mode: 4, p: 0.5}
    - HorizontalFlip: {p: 0.5}
    - VerticalFlip: {p: 0.5}
    - ColorJitter: {brightness: [0.9, 1.1], contrast: [0.9, 1.1], saturation: [1, 1], hue: [0, 0], p: 0.5}

models:  # The values under &protocol hold for every model.
  v2plantnet:
    family: v2plantnet
    <<: &protocol
      augment: paper
      size: 224
      optimizer: adam
      epochs: 40
      learning_rate: 0.001  # Ours.
      batch_size: 32  # Ours.
      schedule: cosine  # Ours. The paper has a schedule, and does not name it.
      patience: 15  # Ours. The paper stops early, and does not say when.
      weight_decay: 0
    dropout: 0.45
    weight_l2: 0.001  # Ours.
    activity_l1: 0.0001  # Ours.
    bias_l1: 0.0001  # Ours.
  # Ours: all of these start from scratch. The paper trains the first four and quotes the others.
  mobilenet-v1: {<<: *protocol, family: standard, network: mobilenetv1_100, pretrained: false}
  mobilenet-v2: {<<: *protocol, family: standard, network: mobilenetv2_100, pretrained: false}
  mobilenet-v3-large: {<<: *protocol, family: standard, network: mobilenetv3_large_100, pretrained: false}
  mobilenet-v3-small: {<<: *protocol, family: standard, network: mobilenetv3_small_100, pretrained: false}
  xception: {<<: *protocol, family: standard, network: legacy_xception, pretrained: false}
  densenet-121: {<<: *protocol, family: standard, network: densenet121, pretrained: false}
  resnet-50: {<<: *protocol, family: standard, network: resnet50, pretrained: false}
  efficientnet-b2: {<<: *protocol, family: standard, network: efficientnet_b2, pretrained: false}
  # Ours: a lower rate for the two that have no batch norm.
  vgg-16: {<<: *protocol, family: standard, network: torchvision/vgg16, pretrained: false, learning_rate: 0.0001}
  alexnet: {<<: *protocol, family: standard, network: torchvision/alexnet, pretrained: false, learning_rate: 0.0001}

prune: {}

crossval: [v2plantnet]

studies:
  ablations:
    base: v2plantnet
    cases:
      whole: {}
      no batch norm: {batch_norm: false}
      no dropout: {dropout: 0}
      no regularisers: {weight_l2: 0, activity_l1: 0, bias_l1: 0}
  leak-check: {base: v2plantnet, vary: {split_by: [photo, leaf]}}

# External test sets, on which every model is scored. Replace the {} with, for example:
#   field: {photos: data/sources/plantdoc.yaml, classes: plantdoc-plantvillage}
transfer: {}

export:
  declined: 0.1  # The rejection rate: the fraction of validation photos that may get "not sure".

robustness:
  noise: 10  # Standard deviation, on a scale of 0 to 255.
  blur: 5  # Kernel width in pixels.
  brightness_contrast: 1.2  # Factor.
  curves: false  # Nine perturbations at five severities: 45 more passes over the test photos.

published:  # The report puts these beside ours.
  paper: V²PlantNet, doi:10.1038/s41598-025-27393-z
  data: >-
    PlantVillage's 38 classes, split by photo. The text speaks of 5,431 photos, a tenth of that set.
    The MobileNets' figures seem to be for 15 classes, and the other networks' are quoted from papers
    on other data.
  models:
    v2plantnet: {accuracy: 0.98, crossval_accuracy: 0.9796, crossval_accuracy_std: 0.0025, crossval_loss: 0.1838, parameters: 389286}
    mobilenet-v1: {accuracy: 0.99, parameters: 3244239}
    mobilenet-v2: {accuracy: 1.0, parameters: 2277199}
    mobilenet-v3-large: {accuracy: 0.99, parameters: 3010767}
    mobilenet-v3-small: {accuracy: 1.0, parameters: 947775}
    xception: {parameters: 20869676}
    densenet-121: {parameters: 7047492}
    resnet-50: {parameters: 23595908}
    efficientnet-b2: {parameters: 7774205}
    vgg-16: {parameters: 107038538}
    alexnet: {parameters: 46765828}
  studies:
    ablations:
      no batch norm: {accuracy: 0.1015}
      no dropout: {accuracy: 0.9838}
      no regularisers: {accuracy: 0.9853}
