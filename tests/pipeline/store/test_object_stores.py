"""`s3://` and `gs://` through pyarrow's real clients, against servers on the loopback interface."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from pipeline.store import files as files_module
from pipeline.store.backlog import find_backlog
from pipeline.store.files import StoreUnavailable, open_files
from pipeline.store.inventory import remove_files, take_inventory
from pipeline.store.models import load_model
from pipeline.store.trials import Store
from tests.pipeline.store.servers import serving
from tests.pipeline.worker.running import experiment, outcome, train

pytestmark = [pytest.mark.stack, pytest.mark.usefixtures("workspace")]


@pytest.fixture(autouse=True)
def credentials(monkeypatch):
    """With these, no client looks for others."""
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "test")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture(scope="module")
def s3():
    with serving("s3") as server:
        server.put("/lab")
        server.location = f"s3://lab/store?endpoint_override={server.address}&scheme=http&region=us-east-1"
        yield server


@pytest.fixture(scope="module")
def gcs():
    with serving("gcs") as server:
        options = f"endpoint_override={server.address}&scheme=http&retry_limit_seconds=0.2"
        server.location = f"gs://anonymous@lab/store?{options}"
        yield server


@pytest.fixture(params=["s3", "gcs"])
def server(request):
    server = request.getfixturevalue(request.param)
    yield server
    server.fail(503, 0)


def test_a_trial_runs_resumes_and_is_removed(server):
    sweep = experiment("finetune", tasks=2)
    store = Store(server.location)
    store.add_sweep(sweep.plan)
    store.beat("d" * 32, {})
    assert train(sweep, store, until=1) == store.steps(sweep.plan.trials[0].key)
    result = train(sweep, store)
    store.leave("d" * 32, complete=True)
    assert outcome(result) == outcome(train(sweep, "local")) and load_model(store, result)
    assert not find_backlog(sweep.plan, store).trials
    assert not store.files.walk("work") and not store.files.walk("shared/tensors")

    inventory = take_inventory(store)
    remove_files(store, inventory.freed_by([result.key]) | inventory.left_overs())
    assert not take_inventory(store).sizes and not store.sweeps()


def test_what_is_missing_is_no_error(server):
    files = open_files(server.location)
    files.remove("nothing/here")
    assert files.read("nothing") is None and files.size("nothing") is None and files.names("nothing") == []


def test_an_outage_longer_than_the_clients_own_retries_is_outlasted(s3):
    files = open_files(s3.location)
    s3.fail(503, 8)
    files.write("a/b", b"content")
    assert files.read("a/b") == b"content"


def test_every_request_tells_a_passing_error_from_a_lasting_one(server, monkeypatch):
    files = open_files(server.location)
    files.write("a/b", b"content")
    monkeypatch.setattr(files_module, "RETRY_SECONDS", 0)
    server.fail(503, 600)
    requests = files.read, files.size, files.names, files.remove, lambda path: files.write(path, b"new")
    with ThreadPoolExecutor(len(requests)) as pool:  # the clients pause between attempts of their own
        answers = [pool.submit(request, "a/b") for request in requests]
    assert [type(answer.exception()) for answer in answers] == [StoreUnavailable] * len(requests)
    server.fail(403, 600)
    with pytest.raises(OSError) as refusal:
        files.write("a/b", b"new")
    assert not isinstance(refusal.value, ConnectionError)
    server.fail(403, 0)
    assert files.read("a/b") == b"content"
