"""Training a small model on a teacher's logits."""
