"""The worker: the model that the agent itself runs on."""
