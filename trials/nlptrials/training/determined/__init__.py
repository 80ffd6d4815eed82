"""Every workaround for Determined, and every use of its private names."""

from nlptrials.training.determined.version import check_private_names

check_private_names()
