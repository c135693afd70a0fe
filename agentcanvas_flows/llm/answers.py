"""From what a model sent to the answers that nodes get. Runs on Python 3.8."""

from __future__ import annotations

from dataclasses import replace

from ..errors import ModelCallError
from .call_record import DOUBT, NOTICE, CallRecord
from .chat import ChatReply, ChatRequest
from .reasoning import split_reasoning

_DROPPED = "dropped_"


def answers_of(reply: ChatReply, request: ChatRequest, call_record: CallRecord) -> ChatReply:
    """The reply without its reasoning, which goes to the log. Raises if an answer is lacking."""
    texts = sum(isinstance(text, str) for text in reply.texts)
    if not texts == len(reply.texts) == request.n:
        raise ModelCallError(f"it gave {texts} of the {request.n} replies asked for")
    answers = []
    for position, (answer, reasoning) in enumerate(map(split_reasoning, reply.texts)):
        if reasoning:
            call_record.log("reasoning", reasoning)
        if position in reply.cut and not answer.strip():
            raise ModelCallError(
                "it ran out of tokens before it gave an answer. Raise max_tokens, on the node or "
                'in the profile\'s "params"; a model that reasons may need thousands.'
            )
        if reasoning and not answer:
            fix = 'If `stop` ended it, put "omit": ["stop"] in the profile.' * bool(request.stop)
            raise ModelCallError(f"its reply holds only reasoning, and no answer. {fix}".strip())
        # A server that was not sent them has gone on past them.
        for stop in filter(None, request.stop or ()):
            answer = answer.partition(stop)[0]
        answers.append(answer)
    _announce(reply, call_record)
    return replace(reply, texts=answers)


def _announce(reply: ChatReply, call_record: CallRecord) -> None:
    for doubt in reply.doubts:
        call_record.log(DOUBT, doubt)
    if reply.usage.get("cut_replies"):
        call_record.log(NOTICE, "A reply was cut off by max_tokens.")
    for name in (key[len(_DROPPED) :] for key in reply.usage if key.startswith(_DROPPED)):
        call_record.log(
            NOTICE if name in ("stop", "seed") else DOUBT,
            f"The model refuses '{name}', so it was not sent. To accept that, put "
            f'"omit": ["{name}"] in the profile.',
        )
