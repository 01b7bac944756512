"""The words by which a reply states, denies or hedges an answer, as regular expressions.

In a language that is not here, an answer is still found by its place and its punctuation.
"""
# ruff: noqa: RUF001


def _any(spaced: str, unspaced: str = "") -> str:
    """Whole words, where `_` is a space, or words that may stand inside a run of letters."""
    whole = "|".join(spaced.split()).replace("_", " ")
    return "|".join([rf"(?<![^\W_])(?:{whole})(?![^\W_])", *unspaced.split()])


ANSWER = _any(
    "answer antwort réponse respuesta resposta risposta antwoord svar(?:et)? vastaus odpowiedź "
    "odpověď válasz răspuns(?:ul)? ответ відповідь απάντηση cevap yanıt jawaban(?:nya)? jibu "
    "đáp_án câu_trả_lời",
    "答案 答え 正解 解答 回答 答(?=[:：]) 정답 답 คำตอบ उत्तर जवाब উত্তর الإجابة الجواب پاسخ התשובה",
)
LABEL = _any(
    "label intent category class classification choice verdict sentiment prediction decision "
    "(?:correct|right|best)_option kategorie catégorie categor[ií]a категория",
    "类别 分类 标签 分類",
)
_FINAL = (
    r"final[ea]?|correct[ae]?|corre[t]{1,2}a|here|therefore|thus|then|"
    r"(?:to|for|of) (?:\w+ ){0,3}?\w+|الصحيحة|النهائية"
)
_COPULA = _any(
    "is (?:should|must|would|will)_be ist lautet est es é è är er on jest je este to adalah ni là "
    "είναι это равен будет هي هو היא",
    "(?:应该|就)?[是为為] は 은 는 คือ है",
)
# What joins "answer" to the answer.
IS = rf"(?:\s?(?:{_FINAL}))?[*_\"' ]{{0,4}}(?:(?:{_COPULA})[*_ ]{{0,3}}[:：]?|[:：=—]|- |$)"
I_CHOOSE = _any("I(?:'d|'ll|_would|_will)?_(?:choose|pick|select|go_with)", "故选 我选择?")
REASONING = (
    "reasoning|thoughts?|thinking|thought process|chain.of.thought|scratchpad|rationale|"
    "razonamiento|raisonnement|raciocínio|ragionamento|überlegung|рассуждени[ея]|思考过程|思考|推理"
)
BECAUSE = _any(
    "because since given_that whereas weil denn parce puisque porque ya_que pois perché omdat "
    "ponieważ потому так_как поскольку çünkü karena",
    "因为 因為 なぜなら 왜냐하면 क्योंकि لأن เพราะ",
)
THEREFORE = _any(
    "so therefore thus hence overall in_conclusion daher deshalb donc por_lo_tanto portanto quindi "
    "dus поэтому итак значит",
    "所以 因此 したがって よって 따라서 इसलिए لذلك",
)
OR = _any("or oder ou o oppure lub или або veya atau hoặc أو או", "或者? 还是 または 또는 หรือ या")
AND = _any("and und et y e en и", "和 と 및")
MAYBE = _any("maybe perhaps possibly else also option")
_NOT = _any(
    "not no non nothing never neither nor cannot rather_than instead_of unlike nicht kein\\w* pas "
    "não ni niet geen inte ikke ei nie не ні δεν bukan tidak không si ليست? غير لا לא",
    "n['’]t 不 非 没有 ไม่",
)
_BETWEEN = _any(
    "an? the any be is it it's this that as to really very at_all think believe say would "
    "considered classif(?:y|ied) look seem appear like option message e-?mail "
    "about related do_with "
    "es é è est un[ae]? uma? de du ein\\w* een jest является это phải là",
    "是 算 属于 太 一[个封条] ใช่",
)
# A refusal denies the rest of its clause.
_REFUSAL = (
    r"\bI(?: can ?not| (?:can|don|won|couldn)['’]t| do not|(?: a|['’])m (?:unable|not able))"
    r"(?: (?!(?:but|so|though|because|doubt|than)\b)[\w'’]+)* "
)
# What denies the words after it, and what denies those before it.
NOT_BEFORE = rf"(?:{_NOT})(?:[\s*_\"'`(-]|{_BETWEEN})*$|{_REFUSAL}$"
NOT_AFTER = (
    r"[\s*_\"'`)]*(?:(?:is|are)(?: (?:wrong|incorrect|ruled out)|"
    r"(?: not|n't) (?:right|correct|it\b|the))|\? no\b|"
    r"(?:では|じゃ)(?:な|ありま)|[이가]? ?아[니닙닌]|değil|नहीं|不[对正]|是错)"
)
