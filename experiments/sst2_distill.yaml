# Distils DistilBERT into a BiLSTM on SST-2. The teacher's labels are cached, so only the first
# run pays for them.
#   nlptrials run experiments/sst2_distill.yaml
#   det experiment create experiments/sst2_distill.yaml trials/
name: sst2_distill
entrypoint: python3 -m determined.launch.torch_distributed python3 -m nlptrials
environment:
  image: pytorch/pytorch:2.9.1-cuda12.8-cudnn9-runtime
checkpoint_storage:
  save_trial_best: 1

data:
  task: sst2
  unlabeled: imdb  # The text of IMDB's training reviews. Their labels are not used.
  unlabeled_sentences: true
  max_unlabeled_rows: 50000

hyperparameters:
  teacher: distilbert/distilbert-base-uncased-finetuned-sst-2-english
  model_type: lstm
  embeddings: teacher
  loss: mse
  alpha: 0.0  # The weight of the gold labels.
  augment: 0.5  # Variants of each training row. More helps, and each costs a pass of the teacher.
  learning_rate: 3.0e-3
  dropout: 0.15
  global_batch_size: 128
  epochs: 4

searcher:
  name: single
  metric: accuracy
  smaller_is_better: false
log_policies:  # A mistake in the config, or a diverged loss, is not retried.
  - {name: nlptrials fatal error, pattern: '\[nlptrials\] fatal error', action: cancel_retries}
