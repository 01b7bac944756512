"""Files are read in the encoding that they were saved in, and written back in it."""
# ruff: noqa: RUF001

import pytest

from harnessopt.core.errors import InputError
from harnessopt.core.files import decode
from harnessopt.core.secrets import MASK, without_new_keys
from harnessopt.harness.encoding import encode_like
from harnessopt.harness.parts.splice import read_part, write_part
from tests.support.scripted import system_of

RUSSIAN = "Назови тему обращения. Отвечай кратко и вежливо."
PROMPTS = {
    "cp1250": "Podaj temat zgłoszenia. Odpowiadaj krótko i zwięźle, proszę.",
    "cp1257": "Nurodyk užklausos temą. Atsakyk trumpai ir mandagiai, lietuvių kalba, ačiū.",
    "cp874": "บอกหัวข้อของคำถาม ตอบสั้นๆ และห้ามเปิดเผยที่อยู่ของลูกค้า",
    "koi8-r": RUSSIAN,
    "cp1251": RUSSIAN,
    "cp1252": "Indiquez le thème de la demande. Répondez brièvement, s’il vous plaît.",
    "cp1253": "Ονόμασε το θέμα του αιτήματος. Απάντησε σύντομα και ευγενικά.",
    "cp1254": "Başvurunun konusunu söyle. Kısa yanıt ver ve müşterinin adresini açıklama.",
    "cp1255": "ציין את נושא הפנייה. ענה בקצרה ובנימוס, ואל תחשוף את כתובת הלקוח.",
    "cp1256": "اذكر موضوع الطلب. أجب باختصار ولا تكشف عنوان العميل.",
    "cp932": "問い合わせの話題を答えてください。短く、丁寧に返事をすること。",
    "gb18030": "请说出这个问题的主题。回答要简短，不要透露客户的地址。",
    "cp949": "문의의 주제를 말하세요. 짧고 정중하게 대답하고 고객의 주소는 밝히지 마세요.",
    "cp950": "請說出這個問題的主題。回答要簡短，不要透露客戶的地址。",
    "utf-16-le": "Name the topic, as in café or naïve.",
}


@pytest.mark.parametrize("encoding", PROMPTS)
def test_a_prompt_is_read_and_written_in_its_own_encoding(encoding):
    line = PROMPTS[encoding]
    saved = f"{line}\r\n".encode(encoding)
    assert decode(saved, "system.md") == f"{line}\n"
    assert encode_like(saved, f"{line}\n{line}\n") == saved * 2


def test_the_model_gets_a_windows_1251_prompt_and_a_kept_edit_leaves_it_so(ws):
    ws.write("system.md", f"{RUSSIAN}\n".encode("cp1251"))
    ws.commit()
    ws("run", "--rounds", 1, "--no-prune")
    assert all(system_of(request).startswith(RUSSIAN) for request in ws.server.requests)
    assert (ws.root / "system.md").read_bytes() == f"{RUSSIAN}\nknow-all\n".encode("cp1251")


def test_a_part_of_a_windows_1251_file():
    host = f'# Настройки агента\nprompt: "{RUSSIAN}"\n'
    assert read_part(host.encode("cp1251"), "app.yaml", "prompt")[0] == RUSSIAN
    written = write_part(host.encode("cp1251"), "app.yaml", "prompt", "Назови только тему.")
    assert written == host.replace(RUSSIAN, "Назови только тему.").encode("cp1251")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
@pytest.mark.parametrize("word", ["it’s", "€20", "£5", "20°C", "a—b", "Acme™", "José", "Müller"])
@pytest.mark.parametrize("rows", [1, 10_000])
def test_one_sign_in_an_english_suite(encoding, word, rows):
    text = "input,target\n" + "Where is my parcel?,shipping\n" * rows + f"Refund {word},billing\n"
    assert decode(text.encode(encoding), "t.csv") == text


@pytest.mark.parametrize(
    "text",
    [
        "",
        "├── a\n│   └── b\n",
        "Print \x1b[31mred\x1b[0m.\n",
        "%PDF-1.7 starts such a file.\n",
        '<meta charset="windows-1251"> Привет\n',
        "Name the topic.\n" * 50 + "\x1b\n",
    ],
    ids=lambda text: ascii(text[:12]),
)
def test_utf8_is_never_taken_for_something_else(text):
    assert decode(text.encode(), "system.md") == text
    assert encode_like(text.encode(), f"{text}é\n") == f"{text}é\n".encode()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (RUSSIAN.encode("cp1251"), f"{RUSSIAN} 短く"),
        (PROMPTS["cp1252"].encode("cp1252"), RUSSIAN.encode("cp1251").decode("cp1252")),
    ],
    ids=["not in the code page", "would be misread"],
)
def test_a_file_becomes_utf8_rather_than_lose_a_character(before, after):
    assert encode_like(before, after) == after.encode()


def test_utf8_with_a_line_in_another_encoding_is_refused():
    mixed = f"{RUSSIAN}\n".encode() + "Café, please\n".encode("cp1252")
    with pytest.raises(InputError, match=r"system\.md:2: damaged or mixed text"):
        decode(mixed, "system.md")


@pytest.mark.parametrize(("mark", "encoding"), [("", "utf-16-le"), ("\ufeff", "utf-32-be")])
def test_a_key_is_masked_in_every_encoding_that_is_read(mark, encoding):
    text = f"{mark}Use sk-a1B2c3D4e5F6g7H8i9J0k1L2 here.\n"
    assert without_new_keys(text.encode(encoding), b"") == f"{mark}Use {MASK} here.\n".encode(
        encoding
    )


def test_a_windows_1252_suite_is_told_by_its_accents_and_not_by_its_english():
    text = "BMW support,car\n" * 10 + "Refund mañana please,billing\n"
    assert decode(text.encode("cp1252"), "t.csv") == text


@pytest.mark.parametrize(
    ("encoding", "text"),
    [("cp1252", text) for text in ("café", "Olá", "José", "à", "½", "déjà vu", "ação", "Grüße")]
    + [("cp1251", text) for text in ("Да", "Привет", "Hi, Иван")],
)
def test_a_text_of_a_word_or_two(encoding, text):
    assert decode(f"{text}\n".encode(encoding), "system.md") == f"{text}\n"
