"""One rank of two, in a network namespace of its own. It prints the sum of both ranks' numbers."""

import os

import torch

from nlptrials.training.determined.ranks import joined

if __name__ == "__main__":
    with joined(torch.device("cpu")) as ranks:
        print(sum(ranks.allgather(ranks.rank + 1)), os.environ["GLOO_SOCKET_IFNAME"])
