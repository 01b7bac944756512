"""The tool of the gsm8k suite, and the native agent's loop around it, for peers that have none."""

import ast
import operator

from harnessopt.envs.base import Tool
from harnessopt.models.base import Reply
from harnessopt.runtimes.native.dialects import Text, usage

STEPS = 4
CALCULATE = Tool("calculate", "Work out arithmetic.", {"expression": "Numbers and + - * / ( )"})
_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.USub: operator.neg,
}


def _value(node):
    match node:
        case ast.Constant(int() | float() as number):
            return number
        case ast.UnaryOp(sign, inner):
            return _OPERATORS[type(sign)](_value(inner))
        case ast.BinOp(left, sign, right):
            return _OPERATORS[type(sign)](_value(left), _value(right))
    raise ValueError


class Calculator:
    tools = [CALCULATE]

    def reset(self):
        return ""

    def step(self, action):
        try:
            tree = ast.parse(action.arguments["expression"].strip(), mode="eval")
            return f"Result: {_value(tree.body):.10g}", False, False
        except (SyntaxError, ValueError, KeyError, ArithmeticError):
            return "Error: write only numbers and + - * / ( )", False, True


def episode(client, prompt, question):
    """Returns the answer and the transcript. It sends what harnessopt's agent would send."""
    dialect, transcript = Text([CALCULATE], strict=False), []
    system = {"role": "system", "content": f"{prompt.strip()}\n\n{dialect.instructions}"}
    messages = [system, {"role": "user", "content": question}]
    for _ in range(STEPS):
        transcript.append(text := client.ask("agent", messages))
        if isinstance(calls := dialect.read(reply := Reply(text, False, 0, 0, 0)), str):
            return calls, "\n".join(transcript)
        (call,) = calls
        if call.fault or call.action.arguments.keys() != CALCULATE.parameters.keys():
            seen = f"Invalid: {call.fault or f'call it like this: {usage(CALCULATE)}'}."
        else:
            seen, *_ = Calculator().step(call.action)
        transcript.append(f"[tool] {seen}")
        messages += dialect.turns(reply, [(call, seen)])
    return "", "\n".join([*transcript, f"[no answer after {STEPS} steps]"])
