# A BiLSTM on SST-2, from random embeddings. It needs no pretrained model.
#   nlptrials run experiments/sst2_lstm.yaml
#   det experiment create experiments/sst2_lstm.yaml trials/
name: sst2_lstm
entrypoint: python3 -m determined.launch.torch_distributed python3 -m nlptrials
environment:
  image: pytorch/pytorch:2.9.1-cuda12.8-cudnn9-runtime
checkpoint_storage:
  save_trial_best: 1

data:
  task: sst2

hyperparameters:
  model_type: lstm
  learning_rate: 2.0e-3
  global_batch_size: 64
  epochs: 2
  validation_interval: 250  # It overfits early, so look often.

searcher:
  name: single
  metric: accuracy
  smaller_is_better: false
log_policies:  # A mistake in the config, or a diverged loss, is not retried.
  - {name: nlptrials fatal error, pattern: '\[nlptrials\] fatal error', action: cancel_retries}
