"""Having a model mark open answers: an env's Judge with the user's profile, as a Scorer."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from ..errors import InputError
from ..files import read_json
from ..keys import masked
from ..llm.cache import ModelCache
from ..llm.call_record import current_call_record
from ..llm.calls import complete
from ..llm.chat import DENIED, ChatReply, ChatRequest, Message
from ..llm.profiles import ProfileStore, config_of, storable
from ..llm.spending import Caps
from ..nodes.judge import Answered, Judge
from ..nodes.scorer import Score, Scorer
from ..runs.folder import CONTENT_FILE, RunFolder, now
from ..runs.hashes import content_hash
from ..runs.inputs import model_of
from ..runs.marks import Mark, MarkBook, stamp_of
from ..runs.results import EpisodeResult, JudgeRecord, Summary
from ..runs.summary import summarise

# The profile that judges unless another is named, and the word for no judge at all.
USUAL_PROFILE, NO_JUDGE = "judge", "none"
# How often one answer is put to a model whose replies state no mark.
ATTEMPTS = 3
# After so many calls in a row have failed, the server is taken to be down.
_MAX_FAILED_CALLS = 16
_MAX_REPLY_CHARACTERS = 10_000
_CUT = "[cut off by max_tokens]"


@dataclass(frozen=True)
class JudgeChoice:
    """What a user says about the judge."""

    profile: str | None = None
    # Over all that this judge is ever asked about one run, or one file.
    caps: Caps = field(default_factory=Caps)
    cache_mode: str | None = None
    workers: int | None = None


class Item(NamedTuple):
    """An answer to mark."""

    key: str
    stamp: str
    read: Callable[[], Answered]


class ModelJudge:
    """A Judge and the model that replies for it."""

    def __init__(self, judge: Judge, profiles: ProfileStore, choice: JudgeChoice) -> None:
        """Check the profile, as far as that needs neither a call nor a model's weights."""
        from ..llm import providers, served

        self.judge, self.choice, self.profile = judge, choice, choice.profile or USUAL_PROFILE
        profile = profiles.find(self.profile)
        if profile is None or (config := config_of(profile)) is None:
            raise InputError(f"--judge {self.profile}: {profiles.why_unusable(self.profile)}")
        self._stated, self.config = storable(profile), config
        self.is_local = self.config.provider == "transformers"
        providers.require_extra(self.config)
        if not self.is_local:
            providers.prepare(self.config)
        if choice.caps.max_cost is not None and not providers.has_price(self.config):
            model = f"{self.config.provider}/{self.config.model}"
            raise InputError(f"--judge-max-cost needs a price for {model}. {served.PRICE_FIX}")

    @cached_property
    def record(self) -> JudgeRecord:
        """All that its marks depend on. Asking for it loads a local model."""
        from ..llm import providers

        judge, stated = self.judge, model_of(self._stated)
        stated |= {"revision": providers.prepare(self.config)} if self.is_local else {}
        settings = {name: getattr(judge, name) for name in ("temperature", "seed", "max_tokens")}
        settings |= self._stated.get("params", {})
        conventions: dict[str, Any] = {
            "model": f"{stated.pop('provider')}/{stated.pop('model')}",
            "protocol": judge.protocol,
            "prompt_hash": content_hash(list(judge.templates)),
            **{k: v for k, v in settings.items() if v is not None and k not in self.config.omitted},
            **{k: v for k, v in stated.items() if v and k not in ("params", "omit")},
        }
        return JudgeRecord(
            judge_id=content_hash([conventions, [metric.name for metric in judge.metrics]]),
            profile=self.profile,
            conventions=conventions,
            metrics=list(judge.metrics),
        )

    async def load(self) -> JudgeRecord:
        return await asyncio.to_thread(lambda: self.record)

    async def mark(self, book: MarkBook, items: Sequence[Item]) -> None:
        """Mark the answers that have no mark of this judge yet, and store each at once."""
        book.enrol(await self.load(), as_current=False)
        await _Sitting(self, book, items).run()
        book.sync(self.record)

    async def mark_run(self, folder: RunFolder, results: Sequence[EpisodeResult]) -> None:
        def item(result: EpisodeResult) -> Item:
            def read() -> Answered:
                content = read_json(folder.episode_dir(result.key) / CONTENT_FILE)["content"]
                return Answered(result.answer, content, result.metrics)

            return Item(result.key, stamp_of(result), read)

        completed = [item(result) for result in results if result.status == "completed"]
        await self.mark(MarkBook(folder.path), completed)


def chosen_judge(judge: Judge, profiles: ProfileStore, choice: JudgeChoice) -> ModelJudge | None:
    """Return the judge that the user named, else the usual profile's, if there is one."""
    is_usual = not judge.optional and USUAL_PROFILE in profiles.profiles
    if choice.profile == NO_JUDGE or not (choice.profile or is_usual):
        return None
    return ModelJudge(judge, profiles, choice)


class _Sitting:
    """One pass of a judge over some answers."""

    def __init__(self, model: ModelJudge, book: MarkBook, items: Sequence[Item]) -> None:
        self._model, self._judge, self._book, self._items = model, model.judge, book, items
        self._earlier = book.marks(model.record, {item.key: item.stamp for item in items})
        self._marks = {item.key: Mark(key=item.key, of=item.stamp) for item in items}
        self._used: Counter[str] = book.usage(model.record)
        self._failed_calls, self._stopped = 0, ""

    async def run(self) -> None:
        # A local model answers one call at a time, and a cancelled pass must not wait for more.
        workers = 1 if self._model.is_local else self._model.choice.workers
        scorer = Scorer(self._score, self._judge.metrics, workers=workers)
        await scorer.score_concurrently(self._items, self._keep)

    async def _score(self, item: Item) -> Score:
        # Other tasks of this process go on, such as the watch for a cancellation.
        await asyncio.sleep(0)
        answered, mark = item.read(), self._marks[item.key]
        if answered.answer is not None:
            prompt = self._judge.prompt(answered)
            mark.prompt_hash, earlier = content_hash(prompt), self._earlier.get(item.key)
            if earlier and not earlier.error and earlier.prompt_hash == mark.prompt_hash:
                mark.mark, mark.reply, mark.model = earlier.mark, earlier.reply, earlier.model
            else:
                await self._ask(prompt, answered.answer, mark)
        return Score(dict(self._judge.score(answered, mark.mark)))

    async def _ask(self, prompt: str, answer: str, mark: Mark) -> None:
        """Fill in the mark. Only a reply that states one is cached, so no bad one comes back."""
        from ..llm.providers import revision_of

        judge, model = self._judge, self._model
        identity = ["judge", model.record.judge_id, revision_of(model.config)]
        cache = ModelCache(identity, model.is_local, model.choice.cache_mode)
        # Where a reply was given and does not count, the cache has no better one.
        has_replied = (earlier := self._earlier.get(mark.key)) and earlier.model
        kept = None if has_replied else cache.get(prompt)
        if kept and self._read(prompt, answer, kept["reply"], kept["model"], mark):
            return
        call_record = current_call_record()
        # Each further call takes the next seed.
        call_record.cache_mode, call_record.episode_seed = "off", judge.seed
        turns: list[Message] = [{"role": "user", "content": prompt}]
        for _ in range(ATTEMPTS):
            self._check_limits()
            reply = await complete(
                model.config, ChatRequest(turns, judge.max_tokens, judge.temperature)
            )
            self._failed_calls = 0
            text = self._text_of(reply)
            if self._read(prompt, answer, text, reply.model, mark):
                cache.put(prompt, {"reply": text, "model": reply.model})
                return
            if judge.reminder and mark.reply.strip():
                said: Message = {"role": "assistant", "content": mark.reply}
                turns = [turns[0], said, {"role": "user", "content": judge.reminder}]
        raise InputError(f"{ATTEMPTS} replies stated no mark. The last was {mark.reply[:80]!r}.")

    def _text_of(self, reply: ChatReply) -> str:
        """Return a reply as it may be read and stored. Raise if it cannot be relied on."""
        is_capped = self._model.choice.caps != Caps() and not self._model.is_local
        if is_capped and not reply.usage.get("prompt_tokens"):
            self._stopped = "Its server counts no tokens, so its cap cannot be held. Leave it out."
        if reply.doubts:
            raise InputError(reply.doubts[0])
        text = masked(reply.texts[0].encode(errors="backslashreplace").decode())
        # "Your mark: 3" may have gone on with " or 4". A lone word is what a tiny limit asks for.
        return text + _CUT if reply.cut and len(text.split()) > 1 else text

    def _read(self, prompt: str, answer: str, reply: str, model: str, mark: Mark) -> bool:
        mark.reply, read = reply[:_MAX_REPLY_CHARACTERS], self._judge.read_mark
        # An answer that reads as a mark must not mark itself when the judge repeats it.
        if len(answer.split()) > 1 and answer.strip() in reply and read(answer) is not None:
            said = reply.replace(answer.strip(), "")
        else:
            said = reply
        # A prompt that comes back holds its examples' marks, and any that the answer asks for.
        found = None if prompt.strip() in reply else read(said)
        mark.mark, mark.model = None if found is None else float(found), model
        return found is not None

    def _check_limits(self) -> None:
        if reached := self._model.choice.caps.reached(self._used):
            self._stopped = reached.replace("--max-", "--judge-max-")
        if self._stopped:
            raise InputError(f"the judge was not asked. {self._stopped}")

    def _keep(self, place: int, score: Score) -> None:
        mark = self._marks[self._items[place].key]
        mark.metrics, mark.usage = score.metrics, score.usage
        self._used.update(score.usage)
        if score.error is not None:
            mark.mark, mark.error = None, masked(score.error)
            self._failed_calls += bool(mark.prompt_hash and not mark.reply)
            if DENIED in score.usage or self._failed_calls >= _MAX_FAILED_CALLS:
                self._stopped = self._stopped or f"Its calls fail: {mark.error}"
        earlier = self._earlier.get(mark.key)
        # A mark that was paid for stays, even if its episode's files cannot be read now.
        if earlier and not earlier.error and mark.error and not mark.prompt_hash:
            return
        if mark.usage or earlier is None or mark != earlier.model_copy(update={"usage": {}}):
            self._book.add(self._model.record, [mark])


def settled_summary(folder: RunFolder) -> Summary:
    """Give a held run that has ended the status that its marks call for, and store its Summary."""
    state, summary = folder.state(), summarise(folder)
    if summary.completed == summary.total:
        state.status, state.error = "incomplete" if summary.unjudged else "completed", None
        state.finished_at = state.finished_at or now()
    elif state.status == "running":
        # It only seems to run, since the caller holds it.
        state.status, state.error = "interrupted", "Its process ended without finishing the run."
    folder.write_state(state)
    folder.write_summary(summary := summarise(folder))
    folder.mark_done()
    return summary


def items_of(answers: Mapping[str, Answered]) -> list[Item]:
    """Return the answers of a results file, by their ids."""

    def item(key: str, answered: Answered) -> Item:
        stamp = content_hash([answered.answer, dict(answered.content), dict(answered.metrics)])
        return Item(key, stamp, lambda: answered)

    return [item(key, answered) for key, answered in answers.items()]
