# The tasks are model-written. The embedded model is too small for them: name a stronger one.
version: 1
model: {name: local/HuggingFaceTB/SmolLM2-360M-Instruct, max_tokens: 256}
suites:
  - path: ../../evals/coding-agent/tasks.jsonl
    environment:
      type: workspace
      options: {verify: python check.py, command_seconds: 20, verify_seconds: 20}
limits: {steps: 12}
frozen: [guardrails]
