"""The index and its commands, on SQLite and PostgreSQL, checked against the run folders."""

# ruff: noqa: F811
import json
import shutil
import socket
import subprocess
import sys

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from agentcanvas_flows.errors import InputError
from agentcanvas_flows.runs.folder import RunFolder
from agentcanvas_flows.runs.index import (
    RunListing,
    database,
    list_runs,
    listing,
    record_run,
    reindex,
    stored_summary,
    sync,
    tables,
)
from agentcanvas_flows.runs.index.location import Location
from agentcanvas_flows.runs.results import EpisodeResult, RunState
from agentcanvas_flows.runs.summary import summarise
from tests.postgres import PASSWORD, postgres_server, postgres_url  # noqa: F401
from tests.runs.folders import make_folder

URL = "AGENTCANVAS_INDEX_URL"


def play(folder, index, success, **more):
    """A success of None is a crash."""
    outcome = {"status": "completed", "metrics": {"success": success, "length": index + 0.1}}
    if success is None:
        outcome = {"status": "error", "error": "agent crashed"}
    folder.begin_attempt(f"ep{index}")
    folder.write_result(EpisodeResult(key=f"ep{index}", episode_index=index, **outcome, **more))


def make_run(out, successes=(1, 0, None, 1), total=None, status="incomplete"):
    folder = make_folder(out, total or len(successes), split_size=9000)
    for index, success in enumerate(successes):
        play(folder, index, success)
    folder.write_state(RunState(status=status))
    return folder


def listed(out):
    result = list_runs(out)
    assert result.warnings == []
    return result.runs


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out %20?#").mkdir()
    return tmp_path / "out %20?#"


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def engine(request, out, monkeypatch):
    url = sa.URL.create("sqlite", database=str(out / "index.db"))
    if request.param == "postgresql":
        url = request.getfixturevalue("postgres_url")
        monkeypatch.setenv(URL, url.replace("postgresql+psycopg", "postgres"))
    return sa.create_engine(url, poolclass=sa.NullPool)


def sql(engine, statement):
    with engine.begin() as connection:
        result = connection.exec_driver_sql(statement)
        return result.all() if result.returns_rows else None


def test_a_recorded_run_answers_sql(engine, out):
    folder = make_run(out)
    play(folder, 0, 1, instruction="'); DROP TABLE runs; \0")
    assert [record_run(out, summarise(folder)) for _ in range(2)] == [None, None]
    query = "SELECT coverage, mean, bound_high FROM runs JOIN run_metrics ON run = id"
    assert sql(engine, f"{query} WHERE name = 'success'") == [
        ("4 of 9,000 episodes of val, 1 failed", 0.5, 0.75)
    ]
    query = "SELECT instruction FROM episodes WHERE episode_index = 0"
    assert sql(engine, query) == [("'); DROP TABLE runs; \ufffd",)]
    query = "SELECT count(*), sum(value) FROM episode_metrics WHERE name = 'success'"
    assert sql(engine, query) == [(3, 2)]


def test_unchanged_runs_come_from_the_index_newest_first(engine, out, monkeypatch):
    folders = [make_run(out, (1, 0, None)[: n % 4], total=3) for n in range(11)]
    expected = [RunListing.of(summarise(folder)) for folder in reversed(folders)]
    assert listed(out) == expected
    monkeypatch.delattr(sync, "stored_summary")
    assert listed(out) == expected


def test_the_list_follows_a_run_through_its_life(engine, out):
    def seen():
        [run] = listed(out)
        assert stored_summary(folder) == summarise(folder)
        return run.status, run.completed, run.metrics["success"].mean

    folder = make_run(out, (1,), total=2, status="running")
    with folder.held():
        early = summarise(folder)
        assert seen() == ("running", 1, 1.0)
        play(folder, 1, None)
        assert listed(out)[0].errors == 1
    assert seen() == ("interrupted", 1, 0.5)
    play(folder, 1, 1)
    folder.write_state(RunState(status="completed"))
    assert record_run(out, early) is None
    assert seen() == ("completed", 2, 1.0)
    (folder.episode_dir("ep0") / "episode.json").write_text("")
    assert seen() == ("incomplete", 1, 0.5)
    shutil.rmtree(folder.path)
    assert listed(out) == []
    assert [sql(engine, f"SELECT * FROM {name}") for name in tables.metadata.tables] == [[]] * 4


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("spec.json", "{", "spec.json cannot be read"),
        ("spec.json", None, "spec.json cannot be read"),
        ("state.json", '{"format": 99}', "has format 99"),
        ("episodes/ep0/episode.json", '{"format": 99}', "has format 99"),
    ],
)
def test_an_unreadable_folder_is_listed_with_its_cause(out, file, content, cause):
    good, bad = make_run(out), make_run(out)
    listed(out)
    (bad.path / file).unlink()
    if content:
        (bad.path / file).write_text(content)
    damaged, sound = listed(out)
    assert (damaged.status, damaged.metrics) == ("unreadable", {})
    assert cause in damaged.error
    assert sound == RunListing.of(summarise(good))


def test_a_finished_run_opens_from_its_cache_until_a_file_changes(out, monkeypatch):
    folder = make_run(out)
    assert record_run(out, summarise(folder)) is None
    folder = RunFolder(folder.path.rename(folder.path.with_name("renamed")))
    with monkeypatch.context() as patch:
        patch.delattr(listing, "summarise")
        assert stored_summary(folder) == summarise(folder)
    cache = folder.path / ".summary-cache"
    cache.write_bytes(cache.read_bytes()[:200])
    assert stored_summary(folder) == summarise(folder)
    folder.write_result(folder.result("ep0").model_copy(update={"metrics": {"success": 0.0}}))
    assert stored_summary(folder).metrics["success"].mean == 0.25


def test_output_folders_share_a_database(postgres_url, tmp_path, monkeypatch):
    monkeypatch.setenv(URL, postgres_url)
    first, second = make_run(tmp_path / "a", (1,)), make_run(tmp_path / "b", (0,))
    second.path.rename(second.path.with_name(first.run_id))
    assert [reindex(tmp_path / n).runs[0].metrics["success"].mean for n in "aba"] == [1, 0, 1]
    shutil.rmtree(first.path)
    assert listed(tmp_path / "a") == []
    engine = sa.create_engine(postgres_url, poolclass=sa.NullPool)
    assert sql(engine, "SELECT out_dir FROM runs") == [(str(tmp_path / "b"),)]


def test_a_moved_output_folder_keeps_one_row_a_run(tmp_path):
    make_run(tmp_path / "a")
    listed(tmp_path / "a")
    moved = (tmp_path / "a").rename(tmp_path / "b")
    assert listed(moved)[0].run_dir.startswith(str(moved))
    engine = sa.create_engine(f"sqlite:///{moved}/index.db", poolclass=sa.NullPool)
    assert sql(engine, "SELECT out_dir FROM runs") == [(str(moved),)]


def test_the_migrations_give_the_schema_of_the_models(engine, out):
    listed(out)
    with engine.connect() as connection:
        options = {"version_table": tables.VERSION_TABLE, "compare_server_default": True}
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, tables.metadata) == []
        for name, table in tables.metadata.tables.items():
            key = sa.inspect(connection).get_pk_constraint(name)["constrained_columns"]
            assert key == table.primary_key.columns.keys()
    scripts = ScriptDirectory(str(database.MIGRATIONS)).walk_revisions()
    assert tuple(script.revision for script in scripts)[::-1] == tables.REVISIONS


def test_an_older_index_keeps_only_the_intervals_that_allow_for_scenes(engine, out):
    # Run 1 is of release 0.2, run 2 of release 0.1, and run 3 has too few scenes.
    config, old = Config(), sa.MetaData()
    config.set_main_option("script_location", str(database.MIGRATIONS))
    with engine.begin() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, "0003")
        old.reflect(connection)

        def add(name, **row):
            table = old.tables[name]
            needed = (c for c in table.c if not c.nullable and c.server_default is None)
            row = {c.name: c.type.python_type() for c in needed} | row
            connection.execute(table.insert().values(row))

        for run, scenes, (low, high) in (1, 5, (0.1, 0.9)), (2, 5, [None] * 2), (3, 4, [None] * 2):
            add("runs", id=run, run_id=str(run))
            wide = {"ci95_scenes_low": low, "ci95_scenes_high": high}
            add("run_metrics", run=run, ci95_low=0.4, ci95_high=0.6, **wide)
            for scene in range(scenes):
                add("episodes", run=run, key=str(scene), scene_id=str(scene))
    database.Database(Location.of(out))
    ends = sql(engine, "SELECT ci95_low, ci95_high FROM run_metrics ORDER BY run")
    assert ends == [(0.1, 0.9), (None, None), (0.4, 0.6)]


def test_a_summary_that_was_cached_with_two_intervals_is_computed_again(out, monkeypatch):
    folder = make_run(out)
    right = summarise(folder)
    then = right.model_copy(deep=True)
    then.metrics["success"].ci95 = (0.49, 0.51)
    with monkeypatch.context() as release:
        release.setattr(listing, "_CACHE_LAYOUT", 2)
        record_run(out, then)
        assert listed(out)[0].metrics["success"].ci95 == (0.49, 0.51)
    assert stored_summary(folder) == right and listed(out) == [RunListing.of(right)]


def test_a_newer_schema_is_refused_and_left_alone(engine, out):
    folder = make_run(out)
    listed(out)
    sql(engine, f"UPDATE {tables.VERSION_TABLE} SET version_num = '9999'")
    assert "Upgrade agentcanvas-flows" in record_run(out, summarise(folder))
    with pytest.raises(InputError, match="schema 9999 is newer"):
        reindex(out)
    assert len(list_runs(out).runs) == len(sql(engine, "SELECT * FROM runs")) == 1


def test_processes_make_the_index_at_once_and_import_only_what_they_need(engine, out):
    make_run(out)
    code = """
import pathlib, sys
from agentcanvas_flows.runs.index import list_runs
assert "sqlalchemy" not in sys.modules
if sys.argv[2] == "first":
    import alembic.command, scipy.special
    print(flush=True)
    sys.stdin.read()
print(list_runs(pathlib.Path(sys.argv[1])).warnings, "alembic" in sys.modules)
"""
    command = [sys.executable, "-c", code, out]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    racers = [subprocess.Popen([*command, "first"], **pipes) for _ in range(3)]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        racer.stdin.close()
    assert [(racer.stdout.read(), racer.wait()) for racer in racers] == [("[] True\n", 0)] * 3
    assert sql(engine, "SELECT count(*) FROM episodes") == [(4,)]
    assert subprocess.check_output([*command, "later"], text=True) == "[] False\n"


def test_a_locked_index_gives_a_warning_and_the_truth(engine, out, monkeypatch):
    monkeypatch.setattr(database, "WAIT_S", 1)
    listed(out)
    folder = make_run(out)
    with engine.begin() as holder:
        sqlite = engine.name == "sqlite"
        holder.exec_driver_sql("BEGIN EXCLUSIVE" if sqlite else "LOCK TABLE runs")
        assert "lock" in record_run(out, summarise(folder))
        result = list_runs(out)
    assert "lock" in result.warnings[0]
    assert result.runs == [RunListing.of(summarise(folder))]


def test_a_write_that_finds_no_room_gives_a_warning(out):
    def no_room(connection, _):
        connection.execute("PRAGMA max_page_count = 1")

    summary = summarise(make_run(out))
    sa.event.listen(sa.Pool, "connect", no_room)
    try:
        assert "disk is full" in record_run(out, summary)
    finally:
        sa.event.remove(sa.Pool, "connect", no_room)
    assert record_run(out, summary) is None


def test_a_silent_server_is_given_up_on(out, monkeypatch):
    pytest.importorskip("psycopg")
    monkeypatch.setattr(database, "WAIT_S", 2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv(URL, f"postgresql://me:pw@127.0.0.1:{silent.getsockname()[1]}/runs")
        assert "timeout" in record_run(out, summarise(make_run(out)))


@pytest.mark.parametrize("password", ["s3cret", "p@s3cret", "p@s3cret/x"])
def test_a_wrong_password_is_never_shown(postgres_url, out, monkeypatch, password):
    summary, url = summarise(make_run(out)), postgres_url.replace(PASSWORD, password)
    for text in (url, url.replace("://", " "), url.replace("postgresql", "nosuch")):
        monkeypatch.setenv(URL, text)
        for warning in (record_run(out, summary), list_runs(out).warnings[0]):
            assert URL in warning
            assert "s3cret" not in warning


def test_reindex_undoes_edits_of_the_index(engine, out):
    make_run(out)
    expected = listed(out)
    sql(engine, "UPDATE run_metrics SET mean = 1")
    sql(engine, "UPDATE runs SET status = 'splendid'")
    assert reindex(out).runs == listed(out) == expected


def test_the_commands_survive_a_corrupt_index_and_mend_it(bench):
    assert bench.json("runs")["runs"] == []
    assert not bench.out.exists()
    folder, broken = make_run(bench.out), make_run(bench.out)
    (broken.path / "spec.json").write_text("[]")
    (bench.out / "index.db").write_text("not a database" * 99)
    assert "agentcanvas reindex" in record_run(bench.out, summarise(folder))
    done = bench.command("runs")
    assert "agentcanvas reindex" in done.stderr
    [line] = [line for line in done.stdout.splitlines() if "success 0.500" in line]
    assert "4 of 9,000 episodes of val, 1 failed" in line
    mended = bench.json("reindex", exits=1)
    assert (mended["indexed"], len(mended["errors"])) == (1, 1)
    result, shown = bench.json("runs"), bench.json("show", folder.run_id)
    assert [run["status"] for run in result["runs"]] == ["unreadable", "incomplete"]
    assert (result["warnings"], result["runs"][1]["metrics"]) == ([], shown["metrics"])
    assert shown == json.loads(json.dumps(summarise(folder).to_dict()))
    assert "no run 'nope'" in bench.json("show", "nope", exits=2)["errors"][0]
