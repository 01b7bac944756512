"""The scorers take the answer that a reply commits to."""
# ruff: noqa: RUF001

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harnessopt.core.config import ScorerConfig
from harnessopt.core.nouns import Task
from harnessopt.suites.suite import SCORERS
from tests.support.scripted import question_of

LETTERS, SPAM, YES = "ABCD", ("spam", "ham"), ("yes", "no")
DESKS, STARS = ("payments", "shipping", "other"), "12345"


def passes(kind, target, reply, question="q", **options):
    task = Task("1", question, target)
    scorer = SCORERS[kind](ScorerConfig(type=kind, **options), Path(), [task])
    return bool(scorer.score(task, reply, None).value)


@pytest.mark.parametrize(
    ("scorer", "target", "reply", "right"),
    [
        ("choice", "spam", "This is not spam.", 0),
        ("choice", "A", "The answer is A since it is nearest.", 1),
        ("choice", "B", "The answer is A since B is full.", 0),
        ("choice", "C", "The answer is C. Shelf D is full.", 1),
        ("numeric", "42", "The answer is 42 (see step 3).", 1),
        ("numeric", "3", "The answer is 42 (see step 3).", 0),
        ("contains", "art", "Let us start.", 0),
    ],
)
def test_eval_scores_what_the_reply_commits_to(bare, scorer, target, reply, right):
    choices = {"choices": [*(LETTERS if target in LETTERS else SPAM)]} if scorer == "choice" else {}
    bare.configure(suites=[{"path": "tasks.jsonl", "scorer": {"type": scorer, **choices}}])
    bare.tasks([{"input": reply, "target": target}])
    bare.server.script = question_of
    assert bare("eval")["score"] == right


@pytest.mark.parametrize(
    ("choices", "reply", "chosen"),
    [
        (SPAM, "I don't think this is spam.", None),
        (SPAM, "Not spam, but ham.", "ham"),
        (SPAM, "It is ham rather than spam", "ham"),
        (SPAM, "Neither spam nor ham.", None),
        (SPAM, "There is no doubt that this is spam.", "spam"),
        (SPAM, "Spam. Real ham never asks for a password.", "spam"),
        (SPAM, "It is spam because ham has a sender.", "spam"),
        (SPAM, "spam, ham", None),
        (SPAM, "spam\nham", None),
        (SPAM, "Label: spam or maybe ham", None),
        (SPAM, '{"reasoning": "the answer is ham at first sight", "label": "spam"}', "spam"),
        (SPAM, "Das ist kein Spam.", None),
        (SPAM, "Ce n'est pas du spam.", None),
        (SPAM, "Это не spam.", None),
        (SPAM, "これはspamではありません。", None),
        (("spam", "not_spam"), "This isn't spam.", "not_spam"),
        (("垃圾邮件", "正常"), "这是垃圾邮件。", "垃圾邮件"),
        (("垃圾邮件", "正常"), "这不是垃圾邮件，是正常的。", "正常"),
        (("好", "差"), "非常好", "好"),
        (("card", "card_not_working"), "Intent: card not working", "card_not_working"),
        (DESKS, "I can't process payments", None),
        (DESKS, "Sorry, I\u2019m unable to help with payments.", None),
        (DESKS, "I don't think this is about payments.", None),
        (DESKS, "It has nothing to do with payments.", None),
        (DESKS, "This is not related to shipping.", None),
        (DESKS, "I can't be sure but it looks like payments.", "payments"),
        (DESKS, "I don't doubt that it is payments.", "payments"),
        (DESKS, '"I cannot pay" goes to payments.', "payments"),
        (DESKS, "It goes to shipping. Ask if you have any other questions.", "shipping"),
        (DESKS, "It goes to the other desk.", "other"),
        (DESKS, '{"reason": "shipping"}', "shipping"),
        (STARS, "4/5", "4"),
        (STARS, "I give it 4 out of 5.", "4"),
        (STARS, "4.5", None),
        (STARS, "1,000", None),
        (("0", "1"), "0.7", None),
        (YES, "Yes, there is no reason to wait.", "yes"),
        (YES, "There is no way to tell.", None),
        (YES, "No it is not.", "no"),
        (YES, "The answer is no since it rains.", "no"),
        (LETTERS, "The answer is A. No, wait. The answer is **D**.", "D"),
        (LETTERS, "The answer is B. If it rained, the answer would be C.", "B"),
        (LETTERS, "The answer is not A. It is C.", "C"),
        (LETTERS, "Answer: A, B, C or D", None),
        (LETTERS, "The answer is A, and B is full.", "A"),
        (LETTERS, "A is tempting. The answer is E.", None),
        (LETTERS, "B is the correct answer, as C is full.", "B"),
        (LETTERS, "B) The loft. C is too small.", "B"),
        (LETTERS, "A) is full.\nB) is far.\nC) is near.\nTherefore C.", "C"),
        (LETTERS, "Shelf A is full, so I pick b.", "B"),
        (LETTERS, "Option A is wrong.\n\n## Answer\n\nD", "D"),
        (LETTERS, r"Not sure of A. $\boxed{\text{B}}$", "B"),
        (LETTERS, "La respuesta es C. El estante D está lleno.", "C"),
        (LETTERS, "La bonne réponse est A car B est plein.", "A"),
        (LETTERS, "Ответ: C, потому что D занята.", "C"),
        (LETTERS, "答案是C，因为D满了。", "C"),
        (LETTERS, "정답은 C입니다. D는 가득 찼습니다.", "C"),
    ],
)
def test_choice(choices, reply, chosen):
    passed = [one for one in choices if passes("choice", one, reply, choices=[*choices])]
    assert passed == [chosen] * bool(chosen)


def test_an_option_may_be_given_by_its_text():
    question, reply = "Where?\nA) cellar\nB) the loft", "The answer is the loft."
    assert [passes("choice", one, reply, question, choices=[*"AB"]) for one in "AB"] == [0, 1]


@pytest.mark.parametrize(
    ("reply", "number", "other"),
    [
        ("The answer is 42 because 6 * 7 = 42 and 3 are left.", 42, 3),
        ("The answer is 6 * 7 = 42.", 42, 6),
        ("The answer to question 3 is 42. That took 2 steps.", 42, 2),
        ("Answer: 41. Sorry, final answer: 42", 42, 41),
        ("42\n\nI multiplied 6 by 7.", 42, 7),
        ("1. Take 6.\n2. Times 7 gives 42.\n3. Done.", 42, 3),
        ("Answer: She sells 9 eggs and makes **$18** in 2 days.", 18, 9),
        ("To find the answer:\n1. Take 6.\n2. Multiply.\nShe has 42.", 42, 1),
        ("Here is the answer:\n\n1. Take 6.\n2. Times 7 gives 42.", 42, 1),
        ("**Answer:** We start with 12 weeks. Doubling gives 24.", 24, 12),
        ("Answer:\nShe has 10 apples. She doubles them.\nSo she has 20 apples.", 20, 10),
        ("Answer: She has 20 apples. She began with 10.", 20, 10),
        ("x = 5, so she has 42 left. Check: 42 / 6 = 7.", 42, 7),
        ("It is 42, not 24.", 42, 24),
        ("She has **42** eggs after 3 days.", 42, 3),
        ("She has 42 eggs [1].", 42, 1),
        ("You have 3 things: 2 cars and an oven.", 3, 2),
        ("It makes 42 in 12 weeks.", 42, 12),
        ("#### 42\nChecked 2 times", 42, 2),
        (r"So $\boxed{\frac{1}{2}}$ of the 8.", 0.5, 8),
        ("It takes 2½ hours.", 2.5, 2),
        ("The answer is forty-two.", 42, 2),
        ("You have seven fruits, not one.", 7, 1),
        ("About 1.5 million.", 1_500_000, 5),
        ("The answer is 1.250.", 1.25, 1250),
        ("Die Antwort lautet 1.250 (siehe Schritt 3).", 1250, 3),
        ("La réponse est 1 234,5 euros pour 2 jours.", 1234.5, 2),
        ("Ответ: 3,5. Проверено 2 раза.", 3.5, 2),
        ("答案是42，见第3步。", 42, 3),
        ("答案是四十二", 42, 2),
        ("الجواب هو ٤٢", 42, 2),
        ("₹1,00,000", 100_000, 0),
    ],
)
def test_numeric(reply, number, other):
    question = "How many in 12 weeks?"
    assert [passes("numeric", one, reply, question) for one in (number, other)] == [True, False]


@pytest.mark.parametrize("reply", ["41 or 42", "The answer is 42 or maybe 41.", "It is not 42."])
def test_a_hedge_or_a_denial_is_no_number(reply):
    assert not passes("numeric", 42, reply)


@pytest.mark.parametrize(
    ("target", "right", "wrong"),
    [
        ("art", "It is _art_.", "An artist"),
        ("42", "It weighs 42kg.", "3.42 or 42,000 or 420"),
        ("42", "It costs $42.00.", "It costs $42.05."),
        ("C++", "Use C++17.", "ObjC++"),
        ("New York", "New\nYork's", "New Yorker"),
        ("кот", "Это кот.", "который"),
        ("cafe", "A cafe.", "A cafe\u0301."),
        ("राम", "वह राम है", "रामायण"),
        ("北京", "首都是北京市", "南京"),
        ("Paris", "答案是Paris吧", "Parisian"),
        ("서울", "수도는 서울입니다", "부산"),
        ("กรุงเทพ", "เมืองหลวงคือกรุงเทพมหานคร", "เชียงใหม่"),
        ("ירושלים", "הוא גר בירושלים", "חיפה"),
    ],
)
def test_contains_takes_whole_words(target, right, wrong):
    assert passes("contains", target, right) and not passes("contains", target, wrong)


def test_contains_can_take_a_part_of_a_word():
    assert passes("contains", "art", "Let us start.", whole_words=False)


@pytest.mark.parametrize(
    "form",
    [
        "<think>{}</think>{}",
        "{}\n</think>\n\n{}",
        "{1}<Reasoning>{0}</Reasoning>",
        "{1}<thinking>{0}",
        "[THINK]{}[/THINK]{}",
        "◁think▷{}◁/think▷{}",
        "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>{}",
        "```thinking\n{}\n```\n{}",
    ],
)
@pytest.mark.parametrize("kind", ["exact", "contains", "prefix", "regex", "numeric", "json"])
def test_reasoning_is_left_out(kind, form):
    assert passes(kind, "7", form.format("The answer is 8", "7"))
    assert not passes(kind, "7", form.format("7", "8"))


@pytest.mark.parametrize("form", ["Reasoning: {}\nAnswer: {}", "## Answer\n{1}\n## Thoughts\n{0}"])
def test_a_section_of_reasoning_is_left_out(form):
    reply = form.format("Paris is large.", "Lyon")
    assert passes("contains", "Lyon", reply) and not passes("contains", "Paris", reply)


def test_a_target_may_ask_for_the_tags():
    assert passes("regex", "<think>.+</think>", "<think>Hm.</think>7")


PIECES = (
    "answer is : = ** ( ) 1 2,5 / 0 . or not A a B <think> </think> because one 万 \\boxed{ } ½"
)


@given(st.lists(st.sampled_from([*PIECES.split(), " ", "\n"]), max_size=14).map("".join))
def test_no_reply_passes_for_two_answers(reply):
    assert sum(passes("choice", one, reply, choices=[*"AB"]) for one in "AB") <= 1
    assert sum(passes("numeric", one, reply) for one in (0, 1, 2.5)) <= 1
