"""The archive beside the controller, with a bucket that can be slow or away. The cluster tests use a real one."""

import asyncio
import json
from functools import partial
from types import SimpleNamespace

import pytest

from rungwise.archive import uploads
from rungwise.archive.archiver import OPEN_SECONDS, ArchiveRecorder
from rungwise.archive.bucket import BucketError, Denied
from rungwise.backend import Kind
from rungwise.sdk.logs import archived_log
from tests.controller.world import NAME, NAMESPACE, curve


class MemoryBucket:
    url, region, fault = "s3://test", None, None

    def __init__(self):
        self.objects = {}
        self.get = self.objects.get

    def files(self, folder):
        return sorted(key for key in self.objects if key.startswith(f"{folder}/"))

    async def get_async(self, key):
        if key not in self.objects:  # As S3 answers one who may not list.
            raise Denied(key)
        return self.get(key)

    async def put_async(self, key, content, only_if_new=False):
        assert not (only_if_new and key in self.objects)
        await asyncio.sleep(30 if self.fault == "slow" else 0.01)
        if self.fault:
            raise BucketError("away")
        self.objects[key] = content


@pytest.fixture
def archived(world_of):
    def make(**spec):
        bucket = MemoryBucket()
        shared = uploads.Uploads(bucket, lambda: asyncio.get_running_loop().wall_time())
        world = world_of(new_recorder=partial(ArchiveRecorder, shared), **spec)
        world.bucket, world.folder = bucket, f"{NAMESPACE}/{NAME}/{world.tuning['metadata']['uid']}"
        return world

    return make


def log_of(world, pod):
    notes = []
    request = SimpleNamespace(pod=pod, only_the_end=False, is_shared=False, ended_at=1, notify=notes.append)
    return b"".join(archived_log(world.bucket, world.folder, request)).decode().splitlines(), notes


def lines_in(world, folder):
    files = world.bucket.files(f"{world.folder}/{folder}")
    return [json.loads(line) for key in files for line in world.bucket.get(key).splitlines()]


def test_it_holds_every_log_and_report_and_the_finished_objects(archived):
    world, printed = archived(), [f"line {number}" for number in range(900)]
    pod = world[0]["attempt"]["pod"]
    world.print(0, *printed[:500])
    world.send(0, curve(range(200, 0, -1)))
    world.settle(40)
    world.restart_operator()
    world.print(0, *printed[500:])
    world.exit(0)
    world.complete(1, 7)
    world.settle(60)

    assert world.status["archive"] == {"url": "s3://test"}
    assert log_of(world, pod) == (printed, [])
    assert [each["metrics"]["loss"] for each in lines_in(world, "reports")] == [*range(200, 0, -1), 7]
    assert [each["status"] for each in lines_in(world, "trials")] == [world[0], world[1]]
    assert json.loads(world.bucket.get(f"{world.folder}/tuning.json"))["status"]["best"] == world.status["best"]


@pytest.mark.parametrize("fault", ["slow", "away"])
def test_a_bad_bucket_holds_no_gpu_and_delays_no_verdict_and_is_caught_up_with(archived, fault):
    world = archived(maxSteps=3, scheduler={"algorithm": "asha", "minSteps": 1, "reductionFactor": 2})
    world.bucket.fault, pod = fault, world[1]["attempt"]["pod"]
    world.print(1, "its last words")
    began = world.loop.time()
    assert [world.report(0, 1, 0.1), world.report(1, 1, 0.9)] == ["continue", "stop"]
    assert world.loop.time() - began < 0.5
    world.settle(OPEN_SECONDS + 0.5)
    assert "deletionTimestamp" in (world.store.get(Kind.POD, pod) or {"metadata": ["deletionTimestamp"]})["metadata"]

    world.complete(0, 0.1)
    world.settle(120)
    assert world.status["phase"] == "Succeeded"
    assert world.status["archive"]["pending"]
    assert "archive cannot be written" in str(world.status["warnings"])
    world.bucket.fault = None
    world.settle(120)
    assert (world.status["archive"], world.status.get("warnings", [])) == ({"url": "s3://test"}, [])
    assert log_of(world, pod) == (["its last words"], [])


def test_a_trial_that_is_gone_before_its_file_is_written_needs_no_right_to_list(archived):
    world = archived()
    world.bucket.objects.clear()
    world.bucket.fault = "away"
    world.complete(0, 1)
    world.delete_trials(0)
    world.restart_operator()
    world.bucket.fault = None
    world.complete(1, 2)
    world.settle(120)
    assert [each["status"] for each in lines_in(world, "trials")] == [world[1]]
    assert json.loads(world.bucket.get(f"{world.folder}/tuning.json"))["status"]["phase"] == "Succeeded"


def test_what_is_given_up_is_said(archived):
    world = archived(maxTrials=1)
    world.bucket.fault = "away"
    world.complete(0, 1)
    world.settle(uploads.PATIENCE_SECONDS + 120)
    assert world.status["archive"] == {"url": "s3://test", "gap": True}
    assert "archive has a gap" in str(world.status["warnings"])


def test_a_flood_of_log_while_the_bucket_is_away_leaves_a_gap_that_its_reader_is_told_of(archived, monkeypatch):
    monkeypatch.setattr(uploads, "MAX_WAITING_BYTES_PER_NAMESPACE", 20_000)
    world = archived(maxTrials=1)
    pod, world.bucket.fault = world[0]["attempt"]["pod"], "away"
    for line in "early", "x" * 30_000:
        world.print(0, line)
        world.settle(40)
    world.bucket.fault = None
    world.settle(40)
    world.print(0, "late")
    world.complete(0, 1)
    world.settle(60)
    lines, (note,) = log_of(world, pod)
    assert (lines, world.status["archive"]["gap"]) == (["early", "late"], True)
    assert "may have a gap after" in note
