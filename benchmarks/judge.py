"""How far a judge agrees with the generated houses' true answers.

`score openeqa` marks answers that are right or wrong by construction, to the first questions of
the held-out split. With the default model, it takes about two CPU minutes.
"""

from __future__ import annotations

import argparse
import json
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

from agentcanvas_flows.nodesets._houses import HouseQuestion, generate_questions

from .answers import agentcanvas

_SENTENCE = "I looked around, and I would say {}."
# A mark above the middle of the scale calls an answer right, and one below it wrong.
_MIDDLE = 0.5


def answers_to(asked: HouseQuestion, index: int) -> Iterator[tuple[str, str]]:
    """Yield each kind of answer with its text."""
    wrong = asked.wrong_answers[index % len(asked.wrong_answers)]
    for kind, text in (("right", asked.answer), ("wrong", wrong)):
        yield kind, f"{text}."
        yield f"{kind}, in a sentence", _SENTENCE.format(text[0].lower() + text[1:])


def measure(folder: Path, judge: str, count: int) -> None:
    questions, results, kinds = [], [], {}
    for index, asked in enumerate(generate_questions("demo_test")[:count]):
        row = {key: getattr(asked, key) for key in ("question", "answer", "extra_answers")}
        for kind, text in answers_to(asked, index):
            kinds[name := f"{asked.question_id} {kind}"] = kind
            questions.append({"question_id": name, "category": asked.category, **row})
            results.append({"question_id": name, "answer": text})
    (folder / "open-eqa-v0.json").write_text(json.dumps(questions))
    (folder / "results.json").write_text(json.dumps(results))
    options = ["--data", str(folder), "--judge", judge, "--per-episode"]
    scored, _ = agentcanvas(folder, "score", "openeqa", str(folder / "results.json"), *options)
    matches = {each["episode_id"]: each["metrics"]["llm_match"] for each in scored["episodes"]}
    for kind in dict.fromkeys(kinds.values()):
        found = [match for name, match in matches.items() if kinds[name] == kind]
        sign = 1 if kind.startswith("right") else -1
        agreeing = sum(sign * (match - _MIDDLE) > 0 for match in found)
        print(
            f"{kind:22} llm_match {statistics.mean(found):.2f}, "
            f"on the true side of 3: {agreeing} of {len(found)}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--judge", default="transformers:google/flan-t5-base")
    parser.add_argument("--questions", type=int, default=40)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder), arguments.judge, arguments.questions)


if __name__ == "__main__":
    main()
