"""Driving a bundled env directly, as the framework does."""


def choose(env, split, index=0, dataset=""):
    """The env, with this episode chosen. It begins when one of its nodes first needs it."""
    env._select({"split": split, **({"dataset": dataset} if dataset else {})}, index)
    return env


def begin(env, split, index=0, dataset=""):
    choose(env, split, index, dataset).restart()
    return env
