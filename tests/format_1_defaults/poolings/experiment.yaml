name: bare
data:
  download_data: true
  train: rows.csv
  split_seed: 0
  cache: shared
hyperparameters:
  model_name_or_path: intfloat/e5-small-v2
  model_type: bert
  pooling:
    type: categorical
    vals:
    - first
    - mean
  dropout: 0.0
  max_seq_length: 16
  truncation: head
  max_windows: 16
  global_batch_size: 32
  gradient_accumulation_steps: 1
  group_by_length: false
  seed: 0
  learning_rate: 0.02
  weight_decay: 0.01
  adam_epsilon: 1.0e-08
  max_grad_norm: 1.0
  epochs: 3.0
  warmup_ratio: 0.1
  schedule: linear
  cycle_epochs: 1.0
  validation_steps: []
  precision: fp32
  backend: eager
  kernel: auto
  remove_padding: true
searcher:
  name: grid
  metric: accuracy
  smaller_is_better: false
entrypoint: python3 -m determined.launch.torch_distributed python3 -m nlptrials
