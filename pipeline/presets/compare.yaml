# Preset compare: sprout, both papers' networks and MobileNetV3-Small, split by leaf.
#   make run DATA=~/leaves PRESET=compare
# Cost: 25 trials. On 2 CPU cores, about 15 hours for 6,600 photos, or 3 hours without `crossval`.
# The run prints an estimate for your machine first. For a laptop, lower `scale`.
# Each paper's network has its paper's recipe. The papers' own presets mark what they leave open.
format: 1

scale: 1  # The fraction of the training to do. Use 0.01, for example, for a short run on a laptop.

sources:  # `leafproof init . --data SOURCE` sets this.
  photos: data/sources/sample.yaml

data:
  size: 256  # Photos are decoded once, to squares of this many pixels.

split:
  by: leaf  # `photo` is the papers' protocol, and overstates accuracy.
  val: 0.15
  test: 0.15
  folds: 5
  seed: 0

augment:  # albumentations steps, for the training split only. Previews are in data/augment/.
  sprout:
    - HorizontalFlip: {p: 0.5}
    - Affine: {rotate: [-180, 180], scale: [0.85, 1.25], translate_percent: [-0.06, 0.06], keep_ratio: true, border_mode: 4, p: 1}
    - ColorJitter: {brightness: [0.7, 1.4], contrast: [0.75, 1.4], saturation: [1, 1], hue: [0, 0], p: 0.9}
    - GaussianBlur: {sigma_limit: [0.4, 1.2], p: 0.2}
    - GaussNoise: {std_range: [0.01, 0.04], p: 0.2}
  v2plantnet:  # The steps are the paper's, and the ranges are ours. border_mode 4 mirrors the edges.
    - Affine: {rotate: [-20, 20], translate_percent: [-0.1, 0.1], scale: [0.9, 1.1], shear: [-5, 5], keep_ratio: true, border_mode: 4, p: 0.5}
    - HorizontalFlip: {p: 0.5}
    - VerticalFlip: {p: 0.5}
    - ColorJitter: {brightness: [0.9, 1.1], contrast: [0.9, 1.1], saturation: [1, 1], hue: [0, 0], p: 0.5}
  es-shufflenetv2:  # The steps are the paper's, and the ranges are ours.
    - HorizontalFlip: {p: 0.5}
    - Affine: {scale: [0.85, 1.15], rotate: [-30, 30], keep_ratio: true, border_mode: 4, p: 0.8}
    - GaussNoise: {std_range: [0.01, 0.04], p: 0.2}
    - ColorJitter: {brightness: [1, 1], contrast: [0.8, 1.2], saturation: [1, 1], hue: [0, 0], p: 0.5}
  plain:  # What fine-tuning scripts usually do.
    - HorizontalFlip: {p: 0.5}
    - Affine: {scale: [1, 1.4], translate_percent: [-0.1, 0.1], keep_ratio: true, border_mode: 4, p: 1}
    - ColorJitter: {brightness: [0.85, 1.15], contrast: [0.85, 1.15], saturation: [1, 1], hue: [0, 0], p: 1}

models:
  sprout: {family: sprout, augment: sprout}
  v2plantnet: {family: v2plantnet, augment: v2plantnet, epochs: 40}
  es-shufflenetv2: {family: shufflenetv2, activation: elu, attention: sgse, augment: es-shufflenetv2, epochs: 60}
  mobilenetv3-small: {family: standard, network: mobilenetv3_small_100.lamb_in1k, augment: plain, epochs: 10}

prune: {}

crossval: [sprout, v2plantnet, es-shufflenetv2, mobilenetv3-small]

studies:
  leak-check: {base: sprout, vary: {split_by: [leaf, photo]}}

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
