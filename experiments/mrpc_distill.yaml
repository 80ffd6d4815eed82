# Distils a model of sentence pairs into a BiLSTM. Train the teacher first:
#   nlptrials run experiments/mrpc_distilbert.yaml
#   nlptrials run experiments/mrpc_distill.yaml
# On a cluster, `nlptrials bundle` takes the teacher along.
name: mrpc_distill
entrypoint: python3 -m determined.launch.torch_distributed python3 -m nlptrials
environment:
  image: pytorch/pytorch:2.9.1-cuda12.8-cudnn9-runtime
checkpoint_storage:
  save_trial_best: 1

data:
  task: mrpc

hyperparameters:
  teacher: runs/mrpc_distilbert
  model_type: lstm
  loss: kl_div
  temperature: 2.0
  alpha: 0.3  # The weight of the gold labels.
  augment: 2  # MRPC is small, so its student needs variants most.
  dropout: 0.15
  epochs: 4

searcher:
  name: single
  metric: accuracy
  smaller_is_better: false
log_policies:  # A mistake in the config, or a diverged loss, is not retried.
  - {name: nlptrials fatal error, pattern: '\[nlptrials\] fatal error', action: cancel_retries}
