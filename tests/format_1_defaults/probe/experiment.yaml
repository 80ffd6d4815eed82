name: rows
data:
  text: text
  label: label
  kind: classification
  positive_label: delivery
  download_data: true
  train: rows.csv
  test: 0.15
  folds: 5
  split_seed: 0
  cache: shared
hyperparameters:
  model_name_or_path: intfloat/e5-small-v2
  model_type: bert
  pooling: mean
  prefix: 'query: '
  probe: true
  names_as_rows: true
  max_seq_length: 16
  truncation: head
  max_windows: 16
  global_batch_size: 32
  gradient_accumulation_steps: 1
  group_by_length: false
  seed: 0
  learning_rate: 5.0e-05
  weight_decay: 0.01
  adam_epsilon: 1.0e-08
  max_grad_norm: 1.0
  epochs: 0.0
  warmup_ratio: 0.1
  schedule: linear
  cycle_epochs: 1.0
  validation_steps: []
  calibrate: true
  precision: auto
  backend: eager
  kernel: auto
  remove_padding: true
searcher:
  name: single
  metric: accuracy
  smaller_is_better: false
entrypoint: python3 -m determined.launch.torch_distributed python3 -m nlptrials
environment:
  image: pytorch/pytorch:2.9.1-cuda12.8-cudnn9-runtime
checkpoint_storage:
  save_trial_best: 1
log_policies:
- name: nlptrials fatal error
  pattern: \[nlptrials\] fatal error
  action: cancel_retries
