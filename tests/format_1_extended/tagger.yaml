data:
  train: tags.conll
  validation: 0.25
hyperparameters:
  model_name_or_path: base
  dropout: 0
  max_seq_length: 16
  learning_rate: 0.02
  global_batch_size: 4
  num_training_steps: 8
  validation_interval: 2
  precision: fp32
