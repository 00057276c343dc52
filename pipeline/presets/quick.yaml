# Preset quick: sprout, its pruned form and its teacher, foundation. The default for real photos.
# Edit a value and run again: only what depends on it reruns. docs/settings.md has them all.
format: 1

scale: 1  # The fraction of the training to do. Use 0.01, for example, for a short run on a laptop.

sources:  # `leafproof init . --data SOURCE` sets this.
  photos: data/sources/sample.yaml
  # unlabeled: PATH  # Photos without labels, which the teacher labels for sprout.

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
    - Affine: {rotate: [-15, 15], scale: [0.9, 1.6], translate_percent: [-0.15, 0.15], keep_ratio: true, border_mode: 4, p: 1}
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

models:
  sprout:
    family: sprout
    augment: sprout
    teacher: foundation
    pretrained: true
    size: 224
    learning_rate: 0.004
    epochs: auto  # Depends on the number of photos. More epochs, such as 30, raise accuracy.
  foundation:  # A frozen DINOv2 under a small head: the most accurate, and by far the largest.
    family: foundation
  # The papers' networks. Without `epochs` they train for the papers' 40 and 60.
  # v2plantnet: {family: v2plantnet, augment: v2plantnet, epochs: 25}
  # es-shufflenetv2: {family: shufflenetv2, activation: elu, attention: sgse, augment: es-shufflenetv2, epochs: 20}

prune:  # A budget, or how many removable blocks each stage keeps. It makes the model NAME-pruned.
  sprout: {macs: 0.75}

crossval: [sprout, foundation]  # These models are also cross-validated.

# A base model, what varies, and a number of seeds. Replace the {} with, for example:
#   rates: {base: sprout, vary: {learning_rate: [0.001, 0.002, 0.004]}, seeds: 2}
studies: {}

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
