import asyncio
import inspect
import multiprocessing
import os
import shutil
from contextlib import AsyncExitStack

import aiohttp
import pytest
import uvloop
from sqlalchemy.util import greenlet_spawn

from shadowlane.console import analyst
from shadowlane.core import runtime
from shadowlane.core.sql.database import connect, database_url, migrate
from tests.support import stores
from tests.support.lane import Lane
from tests.support.servers import Servers


def pytest_asyncio_loop_factories(config, item):
    return {"uvloop": uvloop.new_event_loop}


@pytest.fixture(autouse=True)
def _no_settings_from_outside(monkeypatch):
    for name in [name for name in os.environ if name.startswith("SHADOWLANE_")]:
        monkeypatch.delenv(name)
    monkeypatch.delenv(
        "PYTHONDONTWRITEBYTECODE", raising=False
    )  # or each child would compile the source again


@pytest.fixture(autouse=True, scope="session")
def _records_are_stored_soon():
    """Many tests wait for a row. A server in a process of its own keeps the real pace."""
    runtime.EMBEDDED_STORE_SECONDS = 0.1


@pytest.fixture(autouse=True, scope="session")
def _analysis_is_imported_once():
    """Each in-process server would otherwise spend seconds importing it in a new child."""
    analyst.START_METHOD = "forkserver"
    services = [f"shadowlane.analysis.{package}.service" for package in ("experiments", "shadows")]
    multiprocessing.set_forkserver_preload([analyst.__name__, *services])


@pytest.fixture
async def http():
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar()) as session:
        yield session


@pytest.fixture
async def servers(http):
    async with AsyncExitStack() as stack:
        yield Servers(stack, http)


def pytest_addoption(parser):
    parser.addoption(
        "--stores", choices=("embedded", "fleet", "cluster"), default="embedded", help="for unmarked tests"
    )


def pytest_generate_tests(metafunc):
    """A mark like `stores("embedded", "fleet")` says what a test that uses `storage` runs on."""
    if "storage" in metafunc.fixturenames and (mark := metafunc.definition.get_closest_marker("stores")):
        metafunc.parametrize("storage", mark.args, indirect=True)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """asyncpg's engine can be used like SQLite's only inside SQLAlchemy's greenlet, as in `Database.run`."""
    engine = pyfuncitem.funcargs.get("engine")
    if engine is None or engine.name == "sqlite":
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(pyfuncitem.obj).parameters}

    def test():
        try:
            migrate(engine)
            pyfuncitem.obj(**arguments)
        finally:
            engine.dispose()

    asyncio.run(greenlet_spawn(test))
    return True


@pytest.fixture(scope="session")
def migrated_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("migrated")
    engine = connect(database_url(folder))
    migrate(engine)
    engine.dispose()
    return folder


@pytest.fixture
def engine(storage, migrated_folder, tmp_path):
    """An empty database, for plain tests."""
    if url := storage().get("database"):
        yield connect(url)
        return
    engine = connect(database_url(shutil.copytree(migrated_folder, tmp_path / "data")))
    yield engine
    engine.dispose()


@pytest.fixture(scope="session")
def real_stores():
    if not stores.installed():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs the real servers: {stores.INSTALL}")


def _serving(kind):
    def fixture(real_stores):
        server = kind().start()
        yield server
        server.remove()

    return fixture


postgres = pytest.fixture(_serving(stores.Postgres), scope="session", name="postgres")
redis_server = pytest.fixture(_serving(stores.Redis), scope="session", name="redis_server")
redis_cluster = pytest.fixture(_serving(stores.RedisCluster), scope="session", name="redis_cluster")


@pytest.fixture
def storage(request):
    """Call it to get the `storage` section for a new, empty installation."""
    kind, made = getattr(request, "param", request.config.option.stores), []
    if kind == "embedded":
        yield dict
        return
    database = request.getfixturevalue("postgres")
    redis = request.getfixturevalue("redis_cluster" if kind == "cluster" else "redis_server")

    def new():
        made.append(database.new_database())
        return {"database": made[-1]} | redis.new_storage()

    yield new
    for url in made:
        database.drop_database(url)


@pytest.fixture
async def shadowlane(tmp_path_factory, storage, http, servers):
    """Call it with a config dict to get a running `Lane` on free ports."""
    async with AsyncExitStack() as stack:

        async def start(config, own_process=False, options=()):
            config = config if "storage" in config else config | {"storage": storage()}
            lane = Lane(tmp_path_factory.mktemp("lane"), config, http, own_process, options)
            stack.push_async_callback(lane.stop)
            return await lane.start()

        yield start
