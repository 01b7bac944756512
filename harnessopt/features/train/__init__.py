"""Training the editor on its history, and the worker on its episodes. Only `fit` needs torch."""
