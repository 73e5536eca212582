"""Short trials that show what a Gymnasium environment does, whatever it claims."""

import contextlib
import itertools
import math
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from qjax import sources
from qjax.core import Habits, Model, Sighting
from qjax.envs import mdp_tables
from qjax.envs.finite import FiniteMDP
from qjax.envs.gymnasium_copy import GymnasiumCopy, layers_of
from qjax.errors import InputError
from qjax.reading import Reader

Open = Callable[[], GymnasiumCopy]
_PLAYBACK_STEPS = 48
_HARMLESS = (
    "OrderEnforcing",
    "TimeLimit",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "Monitor",
)
_MOST_CHECKED_STEPS = 300_000


def _play(copy: GymnasiumCopy, steps: int) -> Iterator[tuple[Sighting, int, Sighting]]:
    """Seeded random play."""
    generator, seeds = np.random.default_rng(0), itertools.count()
    now = copy.reset(next(seeds))
    for _ in range(steps):
        offered = range(copy.codec.num_actions) if now.legal is None else np.flatnonzero(now.legal)
        if not len(offered):
            raise InputError("a state has no legal action, but its episode has not ended")
        after = copy.step(action := int(offered[generator.integers(len(offered))]))
        yield now, action, after
        now = copy.reset(next(seeds)) if after.terminated or after.truncated else after


def _playback(copy: GymnasiumCopy) -> str:
    seen = jax.tree.leaves([(now[:2], after[:5]) for now, _, after in _play(copy, _PLAYBACK_STEPS)])
    return sources.digest(*map(sources.array_digest, seen))


def _step_seconds(copy: GymnasiumCopy) -> float:
    began = time.perf_counter()
    steps = list(_play(copy, _PLAYBACK_STEPS))
    return (time.perf_counter() - began) / len(steps)


def _code_of(copy: GymnasiumCopy, given: dict[str, Any]) -> sources.Places:
    """The user's code by what it can reach, and an installed environment by its files."""
    layers = list(layers_of(copy.env))
    held = [[x for x in vars(layer).values() if callable(x)] for layer in layers]
    places = sources.places_of(given | {"the wrappers": (list(map(type, layers)), held)})
    for kind in type(layers[-1]).__mro__:
        file = getattr(sys.modules.get(kind.__module__), "__file__", None)
        if file and not sources.is_users(kind.__module__) and kind.__module__ != "typing":
            places[f"the module {kind.__module__}"] = sources.file_digest(file)
    return places


def habits_of(open_copy: Open, given: dict[str, Any]) -> Habits:
    """Build a few copies, and play the same seeds and actions in them."""
    with contextlib.ExitStack() as stack:
        reader = Reader()
        first, second, third = (
            stack.enter_context(contextlib.closing(reader.call(open_copy))) for _ in "123"
        )
        built = [copy.contents() for copy in (first, second, third)]
        playback, code = reader.call(_playback, first), _code_of(first, given)
        after_one, again = first.contents(), _playback(first)
        lasting = first.contents() != after_one
        agree = _playback(second) == playback
        third.mirror(first)
        is_faithful = _playback(third) == _playback(first)
        code, seconds = sources.steady(code, _code_of(first, given)), _step_seconds(first)
        is_own = any(sources.is_users(type(x).__module__) for x in layers_of(first.env))
    is_noisy = not agree and not is_faithful and again != playback
    drawn = _differing(built)
    if not (is_faithful or is_noisy) and (drawn or not agree):
        raise InputError(
            "each copy of the environment builds another world, which qjax cannot copy for its"
            " evaluations; draw the world in reset, from its seed, or fix it"
        )
    carries_state = not is_noisy and (lasting or again != playback)
    places = (
        code | sources.steady(*built) | {"its playback": playback if agree else sources.CHANGING}
    )
    mirrors = (is_faithful or is_noisy) and (bool(drawn) or lasting or carries_state or is_own)
    return Habits(places, reader.news(), drawn, carries_state, mirrors, seconds)


def _differing(built: list[sources.Places]) -> tuple[str, ...]:
    """Apart from the clock readings that monitors keep."""
    changing = [name for name, x in sources.steady(*built).items() if x == sources.CHANGING]
    return tuple(name for name in changing if not name.endswith(("t0", "t_start", "time")))


def _outcomes(model: Model, state: int, action: int) -> Counter[tuple[int, float, bool]]:
    chances: Counter[Any] = Counter()
    for chance, *outcome in zip(
        *(field[state, action].tolist() for field in model[:4]), strict=True
    ):
        chances[tuple(outcome)] += chance
    return +chances


def _fits(counts: Counter[Any], chances: Counter[Any]) -> tuple[float, int] | None:
    """Pearson's statistic and its degrees of freedom; None if something impossible happened."""
    if not set(counts) <= set(chances):
        return None
    expected = {outcome: chance * counts.total() for outcome, chance in chances.items()}
    return sum((counts[x] - n) ** 2 / n for x, n in expected.items()), len(chances) - 1


def _legal_if_true(copy: GymnasiumCopy, model: Model, is_trusted: bool) -> np.ndarray | None:
    """The legal actions `[S, A]`, if real steps from every reachable state fit `model`."""
    allowed, inner = model.allowed.copy(), copy.env.unwrapped
    counts: dict[Any, Counter[Any]] = {"start": Counter()}
    todo: dict[int, bool] = {}

    def meet(seen: Sighting) -> None:
        if not seen.terminated and seen.obs not in todo:
            todo[seen.obs] = True
            allowed[seen.obs] &= True if seen.legal is None else seen.legal

    def note(state: int, action: int, seen: Sighting) -> None:
        counts.setdefault((state, action), Counter())[seen.obs, seen.reward, seen.terminated] += 1
        meet(seen)

    for seed in range(20 if (model.start > 0).sum() == 1 else 20 * int((model.start > 0).sum())):
        meet(first := copy.reset(seed))
        counts["start"][first.obs] += 1
    for now, action, after in _play(copy, 0 if is_trusted else 5000):
        note(now.obs, action, after)
    pairs = int((model.probability > 0).sum())
    repeats = 1 if is_trusted else min(50, _MOST_CHECKED_STEPS // pairs)
    while waiting := [state for state, is_new in todo.items() if is_new]:
        for state in waiting:
            todo[state] = False
            for action in np.flatnonzero(allowed[state]).tolist():
                for _ in range(max(2, repeats * (len(_outcomes(model, state, action)) - 1))):
                    if not hasattr(inner, "s"):
                        break
                    inner.s = state
                    note(state, action, copy.step(action))
                if (state, action) not in counts:
                    return None
    starts: Any = Counter({s: p for s, p in enumerate(model.start.tolist()) if p})
    fits = [
        _fits(x, starts if key == "start" else _outcomes(model, *key)) for key, x in counts.items()
    ]
    if None in fits:
        return None
    # Beyond six deviations of one pair, or of all together, the chances are other ones.
    tests = [fit for fit in fits if fit and fit[1]]
    tests.append((sum(x for x, _ in tests), sum(n for _, n in tests)))
    is_true = is_trusted or all(x <= n + 6 * math.sqrt(2 * n) + 20 for x, n in tests)
    return allowed if is_true else None


def checked_model(open_copy: Open) -> Model | None:
    """The environment's `P` table, unless a wrapper or a subclass makes it another world's."""
    with contextlib.closing(open_copy()) as copy:
        *wrappers, inner = layers_of(copy.env)
        has_table = hasattr(inner, "P") and hasattr(inner, "initial_state_distrib")
        is_plain = all(type(x).__name__ in _HARMLESS for x in wrappers)
        is_numbered = copy.codec.digits == [(0, len(getattr(inner, "P", ())))]
        # A fickle passenger changes its mind too rarely for a trial to see.
        if not (has_table and is_plain and is_numbered) or getattr(
            inner, "fickle_passenger", False
        ):
            return None
        try:
            model = FiniteMDP.from_table(inner.P, inner.initial_state_distrib).table()
        except InputError:
            return None
        is_trusted = type(inner).__module__.startswith("gymnasium.") and "step" not in vars(inner)
        if model.allowed.shape[1] != copy.codec.num_actions or copy.codec.first_action:
            return None
        if copy.masked or not is_trusted:
            allowed = _legal_if_true(copy, model, is_trusted)
            if allowed is None:
                return None
            model = model._replace(allowed=mdp_tables.playable(model._replace(allowed=allowed)))
    played = mdp_tables.reachable(model)
    ends = model.successor[played][(model.terminated & (model.probability > 0))[played]]
    return model._replace(terminal=np.isin(np.arange(len(played)), ends) & ~played)
