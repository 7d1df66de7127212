import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.kit import redaction
from app.kit.redaction import redact, redact_data
from tests.support.service import REFUND

KEY = "sk-" + "a1B2c3D4e5F6g7H8i9"
PRIVATE = {
    "13800138000": "[PHONE]",
    "+86 138-0013-8000": "[PHONE]",
    "１３８００１３８０００": "[PHONE]",
    "010-62345678": "[PHONE]",
    "(415) 555-0132": "[PHONE]",
    "+44 20 7946 0958": "[PHONE]",
    "li.lei+shop@example.com.cn": "[EMAIL]",
    "11010519491231002X": "[ID_NUMBER]",
    "4111 1111 1111 1111": "[CARD]",
    "4111111111111111": "[CARD]",
    KEY: "[SECRET]",
}
chinese = st.text("手机请回电凭证我的号码，。 \n", max_size=8)


@given(chinese, st.sampled_from(list(PRIVATE)), chinese)
def test_private_values_go_whatever_chinese_text_they_touch(before, value, after):
    assert redact(before + value + after) == before + PRIVATE[value] + after


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("密码是hunter2，别告诉别人", "密码是[SECRET]，别告诉别人"),
        ('{"api_key": "abcdef"}', '{"api_key": "[SECRET]"}'),
        (r"{\"user_id\":\"mia_li_3668\"}", r"{\"user_id\":\"[USER_ID]\"}"),
        ("Authorization: Bearer abc123def456ghi", "Authorization: Bearer [SECRET]"),
        ("postgres://app:s3cret@db/shop", "postgres://app:[SECRET]@db/shop"),
        (rf"key:\n{KEY} \u53f713800138000", r"key:\n[SECRET] \u53f7[PHONE]"),
        ('{"password": "$my pass,12"}', '{"password": "[SECRET]"}'),
        ("my password: Sunshine!", "my password: [SECRET]"),
        ("DB_PASSWORD=hunter3secret make", "DB_PASSWORD=[SECRET] make"),
        ("-e POSTGRES_PASSWORD=mysecretpassword", "-e POSTGRES_PASSWORD=[SECRET]"),
        ("password=super-secret", "password=[SECRET]"),
        ("api_key=9f2Secret", "api_key=[SECRET]"),
        ("My user ID is u88213.", "My user ID is [USER_ID]."),
        ("call 13800138000-13900139000", "call [PHONE]-[PHONE]"),
    ],
)
def test_labelled_values_go(text, expected):
    assert redact(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "order 20260305001",
        "JOIN expense AS T3 ON T1.member_id = T3.link_to_member WHERE a.user_id = t2.OwnerUserId",
        "Call get_orders(user_id=current_user) with max token=4096，凭证为JPEG格式",
        "订单号13800138000",
        "at 1711528917469 on 2026-03-05 10:22:31, version 2.8.1, total 13800138000.50",
        "login(password=newPassword, api_key=self.s3_secret, secret=DB_PASSWORD)",
        "max_tokens=4096 and next_page_token: abc123",
        "The password is wrong. Ask for the user id first, then call get_user(user_id=user_id)",
        "Basic economy-class passengers need basic authentication",
    ],
)
def test_ordinary_text_stays(text):
    assert redact(text) == text


@given(
    st.lists(
        st.sampled_from([*PRIVATE, " ", "密码", ":", "user_id=", "a1", "@", "-", '"'])
        | st.text(max_size=3)
    )
)
def test_what_was_redacted_is_stable_by_the_second_pass(parts):
    twice = redact(redact("".join(parts)))
    assert redact(twice) == twice


def test_data_is_redacted_by_key_and_by_value():
    data = {
        "password": "x",
        "user_id": "{{user}}",
        "to": ["a@example.com", 13800138000],
        "limit": 5,
    }
    assert redact_data(data) == {
        "password": "[SECRET]",
        "user_id": "{{user}}",
        "to": ["[EMAIL]", "[PHONE]"],
        "limit": 5,
    }


def test_nothing_private_reaches_the_model_the_database_or_the_log(service, app, llm, capfd):
    text = f"手机13800138000请回电，凭证为{KEY}，订单20260305001"
    llm.script(
        {
            "experiences": [
                REFUND | {"wrong_action": text, "triggers": [text]},
                REFUND | {"problem": text},
            ]
        }
    )
    steps = [
        {"tool": "find", "output": "mia_li_3668"},
        {"tool": "get_refund_status", "input": {"user_id": "mia_li_3668"}},
    ]
    app.reflect(input=text, output=text, user_feedback=text, steps=steps)
    app.write(problem="Callback", right_action=text, source_query=text, parameters={"note": text})
    app.run("failure", text, comment=text)
    for place in (llm.prompts()[0], service.everything_stored(), "".join(capfd.readouterr())):
        assert not [secret for secret in ("13800138000", KEY, "mia_li_3668") if secret in place]
    assert "订单20260305001" in llm.prompts()[0]


@pytest.mark.parametrize("rule", redaction.RULES, ids=lambda rule: rule.label)
@given(data=st.data())
def test_whatever_a_rule_matches_has_one_of_its_clues(rule, data):
    # Without its look-arounds a pattern matches more, and examples of it are quick to draw.
    text = data.draw(st.from_regex(without_look_arounds(rule.pattern), fullmatch=True))
    assert any(clue in text.lower() for clue in rule.clues)


def without_look_arounds(pattern):
    inside = r"(?:\\.|\[(?:\\.|[^\]\\])*\]|[^()\\\[])*"
    return re.compile(re.sub(rf"\(\?<?[=!]{inside}\)", "(?:)", pattern.pattern), pattern.flags)
