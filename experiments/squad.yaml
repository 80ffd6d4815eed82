# DistilBERT on SQuAD 1.1. Add data.task=squad_v2 for questions that may have no answer.
#   nlptrials run experiments/squad.yaml
#   det experiment create experiments/squad.yaml trials/
name: squad
entrypoint: python3 -m determined.launch.torch_distributed python3 -m nlptrials
environment:
  image: pytorch/pytorch:2.9.1-cuda12.8-cudnn9-runtime
checkpoint_storage:
  save_trial_best: 1

data:
  task: squad

hyperparameters:
  model_name_or_path: distilbert/distilbert-base-uncased
  learning_rate: 5.0e-5
  global_batch_size: 16
  epochs: 2
  max_seq_length: 384  # A longer context is read in windows that overlap by a third.

searcher:
  name: single
  metric: f1
  smaller_is_better: false
log_policies:  # A mistake in the config, or a diverged loss, is not retried.
  - {name: nlptrials fatal error, pattern: '\[nlptrials\] fatal error', action: cancel_retries}
