# RoBERTa on SST-2.
#   nlptrials run experiments/sst2_roberta.yaml
#   det experiment create experiments/sst2_roberta.yaml trials/
name: sst2_roberta
entrypoint: python3 -m determined.launch.torch_distributed python3 -m nlptrials
environment:
  image: pytorch/pytorch:2.9.1-cuda12.8-cudnn9-runtime
checkpoint_storage:
  save_trial_best: 1

data:
  task: sst2

hyperparameters:
  model_name_or_path: FacebookAI/roberta-base
  learning_rate: 2.0e-5  # RoBERTa can collapse to one class at BERT's rate.
  global_batch_size: 32
  epochs: 3
  validation_interval: 500

searcher:
  name: single
  metric: accuracy
  smaller_is_better: false
log_policies:  # A mistake in the config, or a diverged loss, is not retried.
  - {name: nlptrials fatal error, pattern: '\[nlptrials\] fatal error', action: cancel_retries}
