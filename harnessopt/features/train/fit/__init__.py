"""The process that holds the weights. It is the only one to import torch, and spends nothing."""
