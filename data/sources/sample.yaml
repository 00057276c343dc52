# Synthetic leaves in five classes, generated from a seed. No download is needed.
format: 1
name: Drawn sample
draw: {leaves_per_class: 50, shots_per_leaf: 3, size: 128, seed: 0}
