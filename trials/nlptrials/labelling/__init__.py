"""Labels a file, by a person or an LLM, while a probe learns which rows to ask about."""
