"""The default sample takes no run, whose reflection would use up a test's script by chance."""

from app.core.workspaces.rules import Rules
from app.features.learning import worth
from app.kit.text import draw


def install():
    usual = Rules().reflect_sample_rate
    worth.draw = lambda *parts: max(draw(*parts), usual)
