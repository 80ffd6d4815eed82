name: bare
data:
  download_data: true
  train: rows.csv
  folds: 2
  split_seed: 0
  cache: shared
hyperparameters:
  model_name_or_path:
    type: categorical
    vals:
    - intfloat/e5-small-v2
    - plain
    - intfloat/e5-small-v2
  dropout: 0
  precision: fp32
  learning_rate: 0.02
searcher:
  name: grid
  metric: accuracy
  smaller_is_better: false
entrypoint: python3 -m determined.launch.torch_distributed python3 -m nlptrials
