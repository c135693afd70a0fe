from tests.evaluation.project import project  # noqa: F401
