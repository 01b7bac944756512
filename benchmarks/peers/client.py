"""One account at the meter, as a job sees it."""

import math
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx

from benchmarks.peers.meter import OVER_BUDGET, PATIENCE

IN_FLIGHT = 64


class BudgetSpent(Exception):
    pass


class Client:
    def __init__(self, meter, rollouts, max_tokens, seed=0, openings=()):
        self._http = httpx.Client(timeout=PATIENCE, trust_env=False)
        self.proposer_tokens = 0  # of a proposer that is not at the meter
        terms = {"rollouts": rollouts, "max_tokens": max_tokens, "seed": seed, "openings": openings}
        self.api_base = f"{meter}/accounts/{self._send('POST', f'{meter}/accounts', terms)['id']}"

    def ask(self, role, messages, **options):
        body = {"model": role, "messages": messages, **options}
        reply = self._send("POST", f"{self.api_base}/chat/completions", body)
        return reply["choices"][0]["message"]["content"]

    def spent(self, until=math.inf):
        """What the calls that had begun by that time cost."""
        statement = self._send("GET", self.api_base)
        if statement["failed"]:  # optimizers take an error for a wrong answer
            raise RuntimeError(f"the model failed on {statement['failed']} call(s)")
        calls = [call for call in statement["calls"] if call["time"] <= until]
        roles = Counter(call["role"] for call in calls)
        tokens = sum(call["tokens"] for call in calls)
        return {"rollouts": roles["agent"], "proposals": roles["proposer"], "tokens": tokens}

    def was_refused(self):
        return self._send("GET", self.api_base)["refused"] > 0

    def _send(self, method, url, body=None):
        response = self._http.request(method, url, json=body)
        if response.is_error:
            error = BudgetSpent if response.status_code == OVER_BUDGET else RuntimeError
            raise error(response.json()["error"]["message"])
        return response.json()


def at_once(function, items):
    with ThreadPoolExecutor(IN_FLIGHT) as pool:
        return list(pool.map(function, items))
