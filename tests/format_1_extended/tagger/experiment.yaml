name: tagger
data:
  download_data: true
  train: tags.conll
  validation: 0.25
  split_seed: 0
  cache: shared
hyperparameters:
  model_name_or_path: base
  model_type: bert
  dropout: 0.0
  max_seq_length: 16
  truncation: windows
  max_windows: 4096
  global_batch_size: 4
  gradient_accumulation_steps: 1
  group_by_length: false
  seed: 0
  learning_rate: 0.02
  weight_decay: 0.01
  adam_epsilon: 1.0e-08
  max_grad_norm: 1.0
  num_training_steps: 8
  warmup_ratio: 0.1
  schedule: linear
  cycle_epochs: 1.0
  validation_interval: 2
  validation_steps: []
  precision: fp32
  backend: eager
  kernel: auto
  remove_padding: true
entrypoint: python3 -m determined.launch.torch_distributed python3 -m nlptrials
searcher:
  name: single
  metric: f1
  smaller_is_better: false
