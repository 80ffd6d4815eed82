# RoBERTa tags the named entities of WNUT-17. The dev set picks the model, and test is scored once.
#   nlptrials run experiments/wnut17.yaml
#   det experiment create experiments/wnut17.yaml trials/
name: wnut17
entrypoint: python3 -m determined.launch.torch_distributed python3 -m nlptrials
environment:
  image: pytorch/pytorch:2.9.1-cuda12.8-cudnn9-runtime
checkpoint_storage:
  save_trial_best: 1

data:
  task: wnut17

hyperparameters:
  model_name_or_path: FacebookAI/roberta-base
  learning_rate: 7.0e-5
  global_batch_size: 16
  epochs: 1

searcher:
  name: single
  metric: f1
  smaller_is_better: false
log_policies:  # A mistake in the config, or a diverged loss, is not retried.
  - {name: nlptrials fatal error, pattern: '\[nlptrials\] fatal error', action: cancel_retries}
