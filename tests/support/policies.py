"""Policies with one figure each, and a stand-in for the model that knows which contradict."""

import re
from itertools import combinations

SUBJECTS = {
    "hotel": "hotel|酒店",
    "returns": "return|退货",
    "taxi": "taxi",
    "refund": "refund|退款",
}
# A prompt gives each item's date, which is no figure of a policy.
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def policy_in(text):
    subject = next((name for name, words in SUBJECTS.items() if re.search(words, text, re.I)), None)
    figures = re.findall(r"\d+", _DATE.sub("", text))
    return (subject, figures[-1]) if subject and figures else None


def knows_policies(statements):
    said = {int(number): found for number, text in statements.items() if (found := policy_in(text))}
    pairs = combinations(said, 2)
    return {
        "contradictions": [
            [a, b] for a, b in pairs if said[a][0] == said[b][0] and said[a] != said[b]
        ]
    }


def figures_served(client, question, **fields):
    """Those of the items in the prompt that are on the question's subject."""
    reply, subject = client.retrieve(question, **fields), policy_in(f"{question} 0")[0]
    texts = [
        *(fact["text"] for fact in reply["facts"]),
        *(f"{x['question']} {x['answer']}" for x in reply["examples"]),
        *(f"{x['problem']} {x['right_action']}" for x in reply["experiences"]),
    ]
    return {int(found[1]) for found in map(policy_in, texts) if found and found[0] == subject}
