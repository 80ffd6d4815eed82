# XLNet on STS-B, a regression task.
#   nlptrials run experiments/stsb_xlnet.yaml
#   det experiment create experiments/stsb_xlnet.yaml trials/
name: stsb_xlnet
entrypoint: python3 -m determined.launch.torch_distributed python3 -m nlptrials
environment:
  image: pytorch/pytorch:2.9.1-cuda12.8-cudnn9-runtime
checkpoint_storage:
  save_trial_best: 1

data:
  task: stsb

hyperparameters:
  model_name_or_path: xlnet/xlnet-base-cased
  learning_rate: 3.0e-5
  global_batch_size: 32
  epochs: 3
  max_seq_length: 128

searcher:
  name: single
  metric: pearson
  smaller_is_better: false
log_policies:  # A mistake in the config, or a diverged loss, is not retried.
  - {name: nlptrials fatal error, pattern: '\[nlptrials\] fatal error', action: cancel_retries}
