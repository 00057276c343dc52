# Preset demo: every stage, small, on synthetic leaves. A few minutes on 2 cores.
# Edit a value and run again: only what depends on it reruns. docs/settings.md has them all.
format: 1

scale: 1  # The fraction of the training to do. Use 0.01, for example, for a short run on a laptop.

sources:  # `leafproof init . --data SOURCE` sets this.
  photos: data/sources/sample.yaml

data:
  size: 128  # Photos are decoded once, to squares of this many pixels.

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

models:
  sprout:
    family: sprout
    augment: sprout
    pretrained: false  # The demo needs no network.
    size: 64
    learning_rate: 0.008
    batch_size: 16
    epochs: 5
  v2plantnet:
    family: v2plantnet
    augment: v2plantnet
    size: 64
    learning_rate: 0.003
    epochs: 9
  es-shufflenetv2:  # Without activation and attention, this is the plain ShuffleNetV2.
    family: shufflenetv2
    activation: elu
    attention: sgse
    augment: es-shufflenetv2
    size: 64
    optimizer: adamw
    learning_rate: 0.002
    epochs: 4

prune:  # A budget, or how many removable blocks each stage keeps. It makes the model NAME-pruned.
  sprout: {macs: 0.75}
  v2plantnet: {keep: [1, 2, 1]}
  es-shufflenetv2: {keep: [1, 2, 1]}

crossval: [sprout]  # These models are also cross-validated.

studies:  # A base model, what varies, and a number of seeds. See docs/studies.md.
  leak-check: {base: sprout, vary: {split_by: [leaf, photo]}}

transfer: {}  # External test sets, on which every model is scored.

export:
  declined: 0.1  # The rejection rate: the fraction of validation photos that may get "not sure".

robustness:
  noise: 10  # Standard deviation, on a scale of 0 to 255.
  blur: 5  # Kernel width in pixels.
  brightness_contrast: 1.2  # Factor.
  curves: false  # Nine perturbations at five severities: 45 more passes over the test photos.
