"""Models behind a provider's API. Start at `model.HostedModel`.

A chat request goes through `chat`, and on by `direct_openai`, `direct_anthropic` or LiteLLM.
An outside agent's request in the model's own protocol goes through `passthrough`.
"""
