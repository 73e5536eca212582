"""The DQNs that need no settings: nothing in them depends on a task's name or units."""

from qjax.agents.dqn import DQN
from qjax.schedules import Schedule


class StableDQN(DQN):
    """The default agent."""

    learning_rate = 2e-3
    anneal = 1.0
    gamma = None  # type: ignore[assignment]
    loss = "squared"
    n_step = None  # type: ignore[assignment]
    normalize = None  # type: ignore[assignment]
    scale_rewards = True
    layer_norm = True
    exploration = "persistent"  # type: ignore[assignment]
    epsilon = Schedule(1.0, 0.01, 30.0, "%")
    target_period: int | None = None
    replay_size = 100_000


class Rainbow(StableDQN):
    """Hessel et al. (2018), on the same footing."""

    double = True
    replay = "prioritized"  # type: ignore[assignment]
    dueling = True
    n_step = 3
    distributional = True
    exploration = "noisy-persistent"  # type: ignore[assignment]
    train_period = 4
    target_period = 400
