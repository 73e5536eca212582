"""Agents with memory on tasks that need it."""

from common import publish, share, table
from deep.tasks import Blind, Cue

import qjax

AGENTS = {
    "stable-dqn": "stable-dqn",
    "history=4": {"use": "stable-dqn", "history": 4},
    "drqn": "drqn",
}


def main() -> None:
    blind, cue = (qjax.sweep(AGENTS, task, seeds=10, final_episodes=100) for task in (Blind, Cue))
    rows = [
        {
            "agent": name,
            "Blind": str(blind.select(agent=name).estimate()),
            "Blind, while training": str(blind.select(agent=name).estimate("train_return")),
            "seeds that recall the cue": share(cue.select(agent=name).scores() >= 0.98),
        }
        for name in AGENTS
    ]
    publish(
        "memory",
        "Memory",
        "`Blind` is CartPole without its velocities; the best is 500. `Cue` shows a sign for one"
        " step, and asks for it 20 steps later; a seed recalls it if it is right in 99 of 100"
        " episodes. Ten seeds of 100,000 steps, with no other settings [95% interval].",
        table(rows),
    )
