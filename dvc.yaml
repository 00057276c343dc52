# A stage lists the packages that it imports, or single modules where the rest of a package cannot
# affect it. An edit to a model family reaches a stage through the code hash in its plan or weights.
stages:
  preflight:
    desc: Protects your own files, and removes the outputs that params.yaml no longer produces.
    cmd: python -m pipeline.stages.preflight
    always_changed: true
    outs:
      - data/download/repositories.txt: {persist: true}

  check:
    desc: Validates params.yaml before any work.
    cmd: python -m pipeline.stages.check
    deps:
      - params.yaml
      - data/download/repositories.txt
    outs:
      - data/checked.txt
      - data/transfer/about.txt  # So that data/transfer exists without any external test set.

  download:
    foreach: ${sources}
    do:
      desc: Downloads or generates a source, and hashes it.
      cmd: python -m pipeline.stages.download ${key}
      deps:
        - data/checked.txt
        - ${item}
        - pipeline/stages/download.py
        - pipeline/base
        - pipeline/dataset/ingest
        - pipeline/io
      outs:
        # Persistent, so that it survives while the source directory is unavailable.
        - data/download/${key}: {persist: true}

  audit:
    desc: Labels the photos and decodes the new ones.
    cmd: python -m pipeline.stages.audit
    params:
      - sources
      - data
    deps:
      - data/download
      - pipeline/stages/audit.py
      - pipeline/base
      - pipeline/dataset/ingest
      - pipeline/io
      - pipeline/records
    outs:
      # Stages rebuild the local array, data/photos.npy, from the first two.
      - data/photos.store: {persist: true}
      - data/photos.checksums.json
      - data/audit.json

  audit-unlabeled:
    desc: Decodes any unlabeled photos, and excludes the duplicates of labeled ones.
    cmd: python -m pipeline.stages.audit_unlabeled
    params:
      - sources
    deps:
      - data/download
      - data/photos.checksums.json
      - pipeline/stages/audit_unlabeled.py
      - pipeline/base
      - pipeline/dataset/grouping
      - pipeline/dataset/ingest
      - pipeline/io
      - pipeline/records
    outs:
      - data/unlabeled.store: {persist: true}
      - data/unlabeled.checksums.json
      - data/unlabeled.json

  split:
    desc: Groups the photos by leaf, and splits the groups.
    cmd: python -m pipeline.stages.split
    params:
      - split
    deps:
      - data/photos.checksums.json
      - data/audit.json
      - pipeline/stages/split.py
      - pipeline/base
      - pipeline/dataset/grouping
      - pipeline/dataset/ingest/labels.py
      - pipeline/dataset/splitting
      - pipeline/io
      - pipeline/records
    outs:
      - data/split.lock: {cache: false, persist: true}  # In git, so that every clone has it.
      - data/split.json
      - data/split.csv
      - data/left-out.csv
      - data/survey.json

  augment:
    desc: Renders a preview of each augmentation policy.
    cmd: python -m pipeline.stages.augment
    params:
      - augment
    deps:
      - data/photos.checksums.json
      - data/split.json
      - pipeline/stages/augment.py
      - pipeline/base
      - pipeline/experiments/augmentation_preview.py
      - pipeline/io
      - pipeline/models/classifier.py
      - pipeline/models/frozen_backbone.py
      - pipeline/models/registry.py
      - pipeline/records
      - pipeline/training
    outs:
      - data/augment

  plan:
    desc: Resolves the settings of each model and study, including policies and teachers.
    cmd: python -m pipeline.stages.plan
    params:
      - augment
      - data
      - models
      - studies
      - scale
    deps:
      - data/checked.txt
      - pipeline  # A family can import any module. Only a changed plan reruns later stages.
    outs:
      - data/plans

  forecast:
    desc: Estimates the training time of the pending trials.
    cmd: python -m pipeline.stages.forecast
    params:
      - prune
      - crossval
    deps:
      - data/split.json
      - data/unlabeled.json
      - data/plans
    outs:
      - data/forecast.txt

  label-issues:
    desc: Ranks the photos by how doubtful their labels are, and writes the review page.
    cmd: python -m pipeline.stages.label_issues
    params:
      - sources
    deps:
      - data/download  # The page embeds the rows of any corrections file.
      - data/photos.checksums.json
      - data/audit.json
      - data/split.json
      - data/survey.json
      - data/forecast.txt
      - data/plans/label.issues.json
      - pipeline/stages/label_issues.py
      - pipeline/base
      - pipeline/dataset/ingest
      - pipeline/io
      - pipeline/labeling
      - pipeline/models/classifier.py
      - pipeline/models/frozen_backbone.py
      - pipeline/models/registry.py
      - pipeline/records
      - pipeline/review
      - pipeline/runtime
      - pipeline/training/config.py
    outs:
      - data/label-issues.json
      - reports/label-issues.csv
      - reports/review.html

  train:
    foreach: ${models}
    do:
      desc: Trains a model.
      cmd: python -m pipeline.stages.train ${key}
      deps:
        - data/photos.checksums.json
        - data/split.json
        - data/unlabeled.json
        - data/forecast.txt
        - data/plans/${key}.json
        - pipeline/stages/train.py
        - pipeline/base
        - pipeline/io
        - pipeline/models/classifier.py
        - pipeline/models/frozen_backbone.py
        - pipeline/models/registry.py
        - pipeline/records
        - pipeline/runtime
        - pipeline/training
      outs:
        - models/${key}/weights.safetensors
        - models/${key}/training.json

  prune:
    foreach: ${prune}
    do:
      desc: Removes blocks from a model, and fine-tunes the rest.
      cmd: python -m pipeline.stages.prune ${key}
      params:
        - prune.${key}
      deps:
        - data/photos.checksums.json
        - data/split.json
        - data/unlabeled.json
        - data/plans/${key}.json
        - models/${key}/weights.safetensors
        - pipeline/stages/prune.py
        - pipeline/base
        - pipeline/io
        - pipeline/models/classifier.py
        - pipeline/models/frozen_backbone.py
        - pipeline/models/registry.py
        - pipeline/models/complexity.py
        - pipeline/pruning.py
        - pipeline/records
        - pipeline/runtime
        - pipeline/training
      outs:
        - models/${key}-pruned/weights.safetensors
        - models/${key}-pruned/pruning.json
        - models/${key}-pruned/training.json

  crossval:
    foreach: ${crossval}
    do:
      desc: Trains and scores a new model for each fold.
      cmd: python -m pipeline.stages.crossval ${item}
      deps:
        - data/photos.checksums.json
        - data/split.json
        - data/unlabeled.json
        - data/forecast.txt
        - data/plans/${item}.json
        - pipeline/stages/crossval.py
        - pipeline/base
        - pipeline/experiments/ray_runner.py
        - pipeline/experiments/runner.py
        - pipeline/io
        - pipeline/models/classifier.py
        - pipeline/models/frozen_backbone.py
        - pipeline/models/registry.py
        - pipeline/records
        - pipeline/runtime
        - pipeline/training
      outs:
        - models/${item}/crossval.json

  study:
    foreach: ${studies}
    do:
      desc: Trains and scores each case of a study.
      cmd: python -m pipeline.stages.study ${key}
      params:
        - split
      deps:
        - data/photos.checksums.json
        - data/audit.json
        - data/split.json
        - data/unlabeled.json
        - data/forecast.txt
        - data/plans/studies/${key}.json
        - pipeline/stages/study.py
        - pipeline/base
        - pipeline/dataset/grouping
        - pipeline/dataset/ingest/labels.py
        - pipeline/dataset/splitting
        - pipeline/evaluation
        - pipeline/experiments
        - pipeline/export/onnx_graph.py
        - pipeline/inference/predictor.py
        - pipeline/io
        - pipeline/models/classifier.py
        - pipeline/models/frozen_backbone.py
        - pipeline/models/registry.py
        - pipeline/models/complexity.py
        - pipeline/records
        - pipeline/runtime
        - pipeline/training
      outs:
        - models/study.${key}.json

  export:
    foreach: ${models}
    do: &export
      desc: Exports a model as a float32 and an int8 ONNX file, and verifies them.
      vars: [suffix: ""]
      cmd: python -m pipeline.stages.export ${key}${suffix}
      params:
        - export
      deps:
        - data/photos.checksums.json
        - data/split.json
        - data/survey.json
        - models/${key}${suffix}/weights.safetensors
        - pipeline/stages/export.py
        - pipeline/base
        - pipeline/evaluation/onnx_outputs.py
        - pipeline/export
        - pipeline/inference/predictor.py
        - pipeline/io
        - pipeline/models/classifier.py
        - pipeline/models/frozen_backbone.py
        - pipeline/models/registry.py
        - pipeline/models/complexity.py
        - pipeline/records
        - pipeline/runtime
      outs:
        - models/${key}${suffix}/model.onnx
        - models/${key}${suffix}/model.int8.onnx
        - models/${key}${suffix}/labels.txt
        - models/${key}${suffix}/export.json

  evaluate:
    foreach: ${models}
    do: &evaluate
      desc: Scores a model's ONNX files on the test split.
      vars: [suffix: ""]
      cmd: python -m pipeline.stages.evaluate ${key}${suffix}
      deps:
        - data/photos.checksums.json
        - data/split.json
        - models/${key}${suffix}/model.onnx
        - models/${key}${suffix}/model.int8.onnx
        - models/${key}${suffix}/export.json
        - pipeline/stages/evaluate.py
        - pipeline/base
        - pipeline/evaluation
        - pipeline/inference
        - pipeline/io
        - pipeline/records
      outs:
        - models/${key}${suffix}/evaluation.json

  robustness:
    foreach: ${models}
    do: &robustness
      desc: Scores a model on perturbed test photos.
      vars: [suffix: ""]
      cmd: python -m pipeline.stages.robustness ${key}${suffix}
      params:
        - robustness
      deps:
        - data/photos.checksums.json
        - data/split.json
        - models/${key}${suffix}/weights.safetensors
        - pipeline/stages/robustness.py
        - pipeline/base
        - pipeline/evaluation
        - pipeline/io
        - pipeline/models/classifier.py
        - pipeline/models/frozen_backbone.py
        - pipeline/models/registry.py
        - pipeline/records
        - pipeline/runtime
      outs:
        - models/${key}${suffix}/robustness.json

  audit-transfer:
    foreach: ${transfer}
    do:
      desc: Decodes an external test set, and maps its classes to the project's.
      cmd: python -m pipeline.stages.audit_transfer ${key}
      params:
        - data
        - transfer.${key}
      deps:
        - ${item.photos}
        - data/mappings
        - data/photos.checksums.json
        - data/audit.json
        - data/split.json
        - pipeline/stages/audit_transfer.py
        - pipeline/base
        - pipeline/dataset/grouping
        - pipeline/dataset/ingest
        - pipeline/io
        - pipeline/records
      outs:
        - data/transfer/${key}/photos.store: {persist: true}
        - data/transfer/${key}/photos.checksums.json
        - data/transfer/${key}/classes.json

  transfer: &transfer
    matrix: {model: "${models}", source: "${transfer}"}
    vars: [suffix: ""]
    desc: Scores a model on an external test set.
    cmd: python -m pipeline.stages.transfer ${item.model}${suffix} ${item.source}
    deps:
      - data/transfer/${item.source}/photos.checksums.json
      - data/transfer/${item.source}/classes.json
      - models/${item.model}${suffix}/weights.safetensors
      - pipeline/stages/transfer.py
      - pipeline/base
      - pipeline/evaluation
      - pipeline/io
      - pipeline/models/classifier.py
      - pipeline/models/frozen_backbone.py
      - pipeline/models/registry.py
      - pipeline/records
      - pipeline/runtime
    outs:
      - models/${item.model}${suffix}/transfer-${item.source}.json

  export-pruned:
    foreach: ${prune}
    do: {<<: *export, vars: [suffix: -pruned]}

  evaluate-pruned:
    foreach: ${prune}
    do: {<<: *evaluate, vars: [suffix: -pruned]}

  robustness-pruned:
    foreach: ${prune}
    do: {<<: *robustness, vars: [suffix: -pruned]}

  transfer-pruned:
    <<: *transfer
    matrix: {model: "${prune}", source: "${transfer}"}
    vars: [suffix: -pruned]

  report:
    desc: Compares the models, and recommends one.
    cmd: python -m pipeline.stages.report
    params:
      - params.yaml:
    deps:
      - models
      - data/photos.checksums.json
      - data/split.json
      - data/survey.json
      - data/unlabeled.json
      - data/label-issues.json
      - data/augment
      - data/transfer
      - pipeline/stages/report.py
      - pipeline/base
      - pipeline/evaluation
      - pipeline/inference/heatmap.py
      - pipeline/inference/predictor.py
      - pipeline/io
      - pipeline/records
      - pipeline/report
    outs:
      - reports/index.html
      - reports/comparison
      - reports/models
      - reports/studies
      - reports/history: {persist: true}
      - reports/metrics.json: {cache: false}
      - reports/recommendation.json: {cache: false}
    metrics:
      - reports/summary.json: {cache: false}
    plots:
      - reports/plots/curves: {cache: false, x: epoch, y: val_accuracy, title: Validation accuracy}
      - reports/plots/robustness.csv: {cache: false, x: accuracy, y: case, template: bar_horizontal}

  track:
    desc: Logs the records that are not yet in MLflow.
    cmd: python -m pipeline.stages.track
    always_changed: true
    deps:
      - reports/metrics.json
