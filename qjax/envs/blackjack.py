"""Blackjack (Sutton and Barto, 2018, example 5.1), as Gymnasium plays it with `sab=True`."""

import functools
import itertools
from collections import Counter
from typing import Any

import numpy as np

from qjax.core import Recommended
from qjax.envs import drawing
from qjax.envs.finite import FiniteMDP
from qjax.spec import Spec
from qjax.types import Array

SHAPE = (32, 11, 2)  # the player's sum, the dealer's card, whether an ace counts as 11
_CARDS = {card: (4 if card == 10 else 1) / 13 for card in range(1, 11)}
_BUST = 22
Hand = tuple[int, bool]  # its sum, and whether an ace counts as 11 in that


def _with_card(hand: Hand, card: int) -> Hand:
    hard = hand[0] - 10 * hand[1] + card
    is_soft = (hand[1] or card == 1) and hard + 10 <= 21
    return hard + 10 * is_soft, is_soft


@functools.cache
def _dealer_ends(hand: Hand) -> Counter[int]:
    """The chance of each sum on which the dealer stops."""
    if hand[0] >= 17:
        return Counter({min(hand[0], _BUST): 1})
    ends: Counter = Counter()
    for card, chance in _CARDS.items():
        ends.update({end: chance * p for end, p in _dealer_ends(_with_card(hand, card)).items()})
    return ends


def _stick(total: int, showing: int, is_natural: bool) -> Counter[int]:
    """The chance of each reward. A natural, 21 from two cards, only draws with another."""
    if is_natural:
        draw = {1: _CARDS[10], 10: _CARDS[1]}.get(showing, 0.0)
        return Counter({0: draw, 1: 1 - draw})  # type: ignore[dict-item]
    rewards: Counter = Counter()
    for end, chance in _dealer_ends(_with_card((0, False), showing)).items():
        rewards[1 if end == _BUST else int(np.sign(total - end))] += chance
    return rewards


class Blackjack(FiniteMDP):
    """Stick (0) or hit (1), against an endless deck. A policy takes (sum, dealer's card, ace).

    A natural is shown as a sum of 0, which no hand has, since it pays more than another 21.
    """

    recommended = Recommended(gamma=1.0)
    action_names = ("stick", "hit")
    observation_names = ("Player's sum (0 for a natural)", "Dealer's card", "Usable ace")

    def spec(self) -> Spec:
        return Spec(2, num_states=self.num_states, factors=SHAPE)

    def render(self, state: Array) -> np.ndarray:
        total, showing, has_ace = map(int, np.unravel_index(int(state), SHAPE))
        hand = "a natural" if total == 0 else f"{total}, with a usable ace" if has_ace else total
        canvas = drawing.Canvas()
        text = f"Dealer: {'ace' if showing == 1 else showing}\n\nYou: {hand}"
        canvas.pen.text((60, 100), text, drawing.INK, font_size=32)
        return canvas.pixels()


def blackjack() -> Blackjack:
    """Two cards for the player, and one of the dealer's two showing."""

    def number(total: int, showing: int, has_ace: bool) -> int:
        return (total * SHAPE[1] + showing) * 2 + has_ace

    start = np.zeros(SHAPE)
    for first, second, showing in itertools.product(_CARDS, repeat=3):
        total, has_ace = _with_card(_with_card((0, False), first), second)
        start[total % 21, showing, int(has_ace)] += _CARDS[first] * _CARDS[second] * _CARDS[showing]
    table: list[Any] = []
    for shown, showing, aces in itertools.product(*map(range, SHAPE)):
        here, hand = len(table), (shown or 21, has_ace := bool(aces))
        if not showing or not (12 if has_ace else 4) <= hand[0] <= 21 or not (shown or has_ace):
            table.append([[(1, here, 0, True)]] * 2)
            continue
        stick = [(p, here, pay, True) for pay, p in _stick(hand[0], showing, not shown).items()]
        hands = [(p, *_with_card(hand, card)) for card, p in _CARDS.items()]
        hit = [(p, number(to, showing, ace), -(to > 21), to > 21) for p, to, ace in hands]
        table.append([stick, hit])
    return Blackjack.from_table(table, start.ravel())
