import random

import pytest

from app.core.knowledge.tool_names import Tools


@pytest.mark.parametrize(
    ("named", "offered"),
    [
        ("create_issue", "mcp__github__create_issue"),
        ("create_issue", "mcp_github_create_issue"),
        ("create_issue", "github.create_issue"),
        ("create_issue", "github-create_issue"),
        ("create_issue", "GitHub:CreateIssue"),
        ("create_issue", "create-issue"),
        ("create_issue(title)", "createIssue"),
        ("github/create_issue", "mcp__github__create_issue"),
        ("functions.create_issue", "mcp__github__create_issue"),
        ("bash", "Bash"),
        ("bash", "exec_command"),
        ("查询订单", "shop.查询订单"),
    ],
)
def test_one_tool_in_two_spellings(named, offered):
    assert Tools([offered]).has(named) and Tools([named]).has(offered)


@pytest.mark.parametrize(
    ("named", "offered"),
    [
        ("mcp__gitlab__create_issue", "mcp__github__create_issue"),
        ("get_user", "get_user_details"),
        ("book_reservation", "hotel_book_reservation"),
        ("search", "web-search"),
        ("github", "github.create_issue"),
        ("查询订单", "取消订单"),
        ("?", "!"),
    ],
)
def test_two_tools_with_like_names(named, offered):
    assert not Tools([offered]).has(named) and not Tools([named]).has(offered)


def test_any_name_matches_itself_and_matching_is_mutual():
    chance = random.Random(1)
    pieces = ["mcp", "_", "__", ".", "-", "a", "B", "(", " ", "订", "bash"]
    for _ in range(2000):
        first, second = ("".join(chance.choices(pieces, k=chance.randint(0, 5))) for _ in "12")
        assert Tools([first]).has(first)
        assert Tools([first]).has(second) == Tools([second]).has(first)
