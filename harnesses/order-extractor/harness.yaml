version: 1
model: {name: local/HuggingFaceTB/SmolLM2-360M-Instruct, max_tokens: 32}
suites:
  - {path: ../../evals/order-extractor/tasks.jsonl, scorer: json}
regression_suites:
  - {path: ../../evals/order-extractor/regulars.jsonl, scorer: json}
