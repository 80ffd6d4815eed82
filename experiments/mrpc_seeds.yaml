# nlptrials run experiments/mrpc_seeds.yaml --workers 2
# det experiment create experiments/mrpc_seeds.yaml trials/
name: mrpc_seeds
description: One setting with five seeds, for a score's mean and spread
data:
  task: mrpc
hyperparameters:
  model_name_or_path: google/bert_uncased_L-2_H-128_A-2
  epochs: 3
  global_batch_size: 32
  learning_rate: 2.0e-4
  seed: {type: categorical, vals: [0, 1, 2, 3, 4]}  # More seeds narrow `compare`'s interval.
searcher:
  name: grid
  metric: accuracy
  smaller_is_better: false
entrypoint: python3 -m determined.launch.torch_distributed python3 -m nlptrials
environment:
  image: pytorch/pytorch:2.9.1-cuda12.8-cudnn9-runtime
checkpoint_storage:
  save_trial_best: 1  # A resumed trial needs its own best checkpoint, not only the search's.
log_policies:  # A mistake in the config, or a diverged loss, is not retried.
  - {name: nlptrials fatal error, pattern: '\[nlptrials\] fatal error', action: cancel_retries}
