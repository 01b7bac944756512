version: 1
model: {name: local/HuggingFaceTB/SmolLM2-360M-Instruct, max_tokens: 8}
suites:
  - {path: ../../evals/support-router/tasks.jsonl, scorer: {type: exact, ignore_case: true}}
frozen: [guardrails]
