def act(obs, lines=4):
    return int(len(obs["history"].splitlines()) < lines)


def missing(content, trajectory):
    return content["lines"] - sum(step["action"] for step in trajectory)
