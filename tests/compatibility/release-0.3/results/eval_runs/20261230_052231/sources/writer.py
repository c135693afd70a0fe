from pathlib import Path


def act(obs):
    return int(len(obs["history"].splitlines()) < int(Path("lines.txt").read_text()))
